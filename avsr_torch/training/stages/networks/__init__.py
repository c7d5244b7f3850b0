"""The hybrid's networks."""
