"""Rules that combine streams."""
