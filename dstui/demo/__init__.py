"""The demo is a small real training job that needs no GPU and no torch."""
