"""Files that can be reached only by running shell scripts."""
