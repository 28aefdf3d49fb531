"""A terminal monitor for DeepSpeed training. The command line is public; these modules are not."""

__version__ = "0.1.0"
