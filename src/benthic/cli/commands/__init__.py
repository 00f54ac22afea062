"""The subcommands. `memory`, `workers` and `harbor` are one level up, where programs import them from."""
