"""This package turns samples of a running job into a profile. It is pure."""
