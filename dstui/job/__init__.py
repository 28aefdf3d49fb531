"""This package knows what a job is: its command, its configuration files, its framework and its model."""
