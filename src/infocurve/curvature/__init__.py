"""The curvature of a loss, and when to stop training."""
