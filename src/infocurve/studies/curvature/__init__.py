"""The second paper: the curvature of the loss, and the Jeffreys prior."""
