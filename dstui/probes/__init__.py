"""Readings from /proc, cgroups and NVML."""
