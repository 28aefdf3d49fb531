"""Run directories, and finding and tailing log files."""
