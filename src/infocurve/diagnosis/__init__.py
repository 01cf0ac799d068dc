"""The information plane for anybody's classifier: from prediction logs to a table, a figure and a reading."""
