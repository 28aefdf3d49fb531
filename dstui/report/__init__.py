"""A diagnosis as text or JSON."""
