"""Data sets and teachers."""
