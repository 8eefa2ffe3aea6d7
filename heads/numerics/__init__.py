"""Standard algorithms on feature matrices, each written once."""
