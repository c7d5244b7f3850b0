"""What `scripts/gpu` runs. It needs only the standard library, as it starts before anything is installed."""
