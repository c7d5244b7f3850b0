"""Media, manifests, corruption and the feature cache."""
