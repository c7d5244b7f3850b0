"""Corpora: one small reader for each format."""
