"""Gaussian mixtures of phones or letters in context."""
