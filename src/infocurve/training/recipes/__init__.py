"""How a network is trained, as a config says it: the recipe, its parts, and the label noise."""
