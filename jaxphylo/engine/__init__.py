"""Pruning on arrays. Nothing here knows a model, a file or a table."""
