"""Finished tables, set for a reader: one HTML page, and Markdown. Nothing here computes a statistic."""
