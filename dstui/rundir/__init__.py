"""Run directories are read and written here."""
