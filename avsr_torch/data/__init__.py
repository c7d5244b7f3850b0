"""Media, corpora, the synthetic corpus and the feature cache."""
