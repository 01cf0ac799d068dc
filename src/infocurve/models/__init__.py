"""The networks. Each is in a module of its own, so that changing one retrains only its runs."""
