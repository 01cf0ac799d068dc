"""The ways to take a training step, each with its kernels. `catalogue` lists them."""
