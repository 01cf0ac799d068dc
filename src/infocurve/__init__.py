"""How neural networks learn under label noise: the information plane and the curvature of the loss."""
