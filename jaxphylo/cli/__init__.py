"""The command line. Only `main` and `options` load before a command runs, and neither imports JAX."""
