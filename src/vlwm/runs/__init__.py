"""A run folder and its records."""
