"""Experiments: protocols, conditions, and the results of testing under them."""
