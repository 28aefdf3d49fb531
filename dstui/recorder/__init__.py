"""Start a job detached, follow its processes and write down raw facts."""
