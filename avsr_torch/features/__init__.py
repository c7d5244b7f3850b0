"""From sound and pictures to feature vectors."""
