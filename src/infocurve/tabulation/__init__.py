"""The table behind each figure: exactly what is drawn, computed from the aggregated results."""
