"""The recursions, once for each back end."""
