"""Data sets, label noise and teachers. Nothing here imports torch, but for `download`."""
