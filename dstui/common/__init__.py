"""What every other package may use: shared types, words, errors and the user's settings."""
