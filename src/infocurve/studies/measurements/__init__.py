"""Measurements along a run, from its kept weights: a user's own, and the built-in ones."""
