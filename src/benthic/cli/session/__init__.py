"""A conversation with the agent, apart from its display: model, project, tools, approvals and threads."""
