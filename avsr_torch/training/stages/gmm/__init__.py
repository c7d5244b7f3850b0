"""Gaussian mixtures, from a flat start."""
