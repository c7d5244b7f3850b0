"""The product HMM."""
