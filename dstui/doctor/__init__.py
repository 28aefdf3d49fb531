"""The doctor checks whether a job will run, without starting it."""
