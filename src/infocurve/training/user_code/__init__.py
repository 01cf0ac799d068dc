"""A user's loss, model and transforms: how they are called, tried, described and saved."""
