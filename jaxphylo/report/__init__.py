"""Summaries, plots and exported files."""
