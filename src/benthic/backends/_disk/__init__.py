"""Writing and searching files on this machine's disk."""
