"""The cache's format: reading, writing and verifying it."""
