"""Neural operators that are learned from users' data."""
