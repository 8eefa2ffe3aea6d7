"""From pixels to features: weights, recipes, and the runners that execute a network."""
