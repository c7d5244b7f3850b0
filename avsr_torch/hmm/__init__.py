"""The HMM engine."""
