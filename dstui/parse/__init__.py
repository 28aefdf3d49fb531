"""Log bytes to clues."""
