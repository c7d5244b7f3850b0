"""Manifests: CSV or TSV tables of recordings and their transcripts."""
