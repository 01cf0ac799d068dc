"""Drawing only: each function here turns a finished table into a figure."""
