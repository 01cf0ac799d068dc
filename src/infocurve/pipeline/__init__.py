"""What the Snakefile asks of the package: which jobs there are, their specs, and their requests."""
