"""How good a result is, with target labels and without them."""
