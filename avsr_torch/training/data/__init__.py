"""Training examples, and their batches."""
