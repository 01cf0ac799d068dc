"""What the Snakefile asks of the package: the jobs, whether their results are fresh, and their requests."""
