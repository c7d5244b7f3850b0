"""Emission models: features to scores."""
