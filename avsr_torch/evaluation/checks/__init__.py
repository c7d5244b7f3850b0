"""Checks of a corpus and of the lip pipeline."""
