"""This package finds out whether a run still learns."""
