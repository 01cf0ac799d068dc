"""What any Python object holds: the one walker, and the description that is made with it."""
