"""The recorder starts a job detached, follows its processes and writes down raw facts."""
