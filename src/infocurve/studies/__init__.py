"""Each study with its extraction, figures and claims, and beside them what they share."""
