"""Pure functions on paths and text."""
