"""When the stopping rule is worth using."""
