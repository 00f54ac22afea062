"""What features share. A feature imports from here, and never from another feature."""
