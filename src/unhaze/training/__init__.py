"""Training data, recipes, and the one loop that trains every method."""
