"""Finding the mouth and measuring the lips."""
