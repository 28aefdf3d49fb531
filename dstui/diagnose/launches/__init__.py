"""A launch is one start of a group of ranks. This package tells launches apart, and gives each its lines."""
