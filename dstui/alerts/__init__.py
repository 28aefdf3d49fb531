"""What acts while nobody is looking."""
