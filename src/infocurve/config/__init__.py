"""The config: what may be said, how its layers combine, and how mistakes are told."""
