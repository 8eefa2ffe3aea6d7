"""`heads bench`: manifests, a user's copy of a benchmark, its runs and its tables."""
