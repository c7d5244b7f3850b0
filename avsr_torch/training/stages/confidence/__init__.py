"""Confidences and rejection."""
