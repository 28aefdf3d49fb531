"""This package draws series by step. It is pure, and the screen, the commands and the reports share it."""
