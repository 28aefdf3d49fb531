"""Read, parse, diagnose: the one way in for every reader."""
