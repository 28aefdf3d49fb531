"""This package turns edits of a job into fixes, with their diffs and commands."""
