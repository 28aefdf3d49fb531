"""A small real training job that needs no GPU and no torch."""
