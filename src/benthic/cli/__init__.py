"""The `benthic` command. Nothing in this package is public but `main`."""
