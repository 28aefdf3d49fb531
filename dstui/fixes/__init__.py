"""The job's own command, changed."""
