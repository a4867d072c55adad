"""Fitting, uncertainty, comparison and tests. Nothing here knows any one model."""
