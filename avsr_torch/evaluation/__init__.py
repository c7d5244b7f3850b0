"""Error rates, experiments, their reports, and inspection of recordings."""
