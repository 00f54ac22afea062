"""Pure functions on paths and text. Internal: none of this is a promise."""
