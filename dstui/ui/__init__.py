"""This package is the full-screen viewer."""
