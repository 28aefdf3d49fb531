"""Who failed first, and why: a pure function of what was read."""
