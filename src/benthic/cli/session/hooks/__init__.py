"""Hooks in Claude Code's format: the user's own programs, which run at set points of a turn."""
