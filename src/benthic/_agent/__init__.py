"""How `create_deep_agent` turns its arguments into a graph: a plan, its middleware, then `create_agent`."""
