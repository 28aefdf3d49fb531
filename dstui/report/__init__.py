"""This package writes a diagnosis as text, JSON, Markdown or HTML, and removes secrets from what leaves the host."""
