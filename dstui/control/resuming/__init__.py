"""This package lets a job go on from its last whole checkpoint (docs/resuming.md)."""
