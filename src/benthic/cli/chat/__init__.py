"""The terminal: the chat loop, its prompt and slash commands, and how turns and approvals are shown."""
