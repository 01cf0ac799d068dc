"""How noisy a training set's labels are, which are wrong, and when a run begins to learn them."""
