"""The first paper's theory, in nats. In a table of counts, rows are labels and columns are predictions."""
