"""What is stored: the Parquet schemas, their writer, and the readers of prediction logs."""
