"""This package reads the arguments, imports the chosen command, and gives the exit status."""
