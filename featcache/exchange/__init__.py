"""Other programs' feature files, into and out of a cache."""
