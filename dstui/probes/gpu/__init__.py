"""This package reads GPUs. Each vendor has one file behind the interface of vendor.py, and a line in registry.py."""
