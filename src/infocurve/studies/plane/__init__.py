"""The first paper: SGD in the information plane."""
