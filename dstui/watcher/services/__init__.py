"""Each file here knows one chat service: its URLs, the form of its messages, and how it refuses one."""
