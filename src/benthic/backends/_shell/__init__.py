"""Running commands, and reaching files that only a shell can reach."""
