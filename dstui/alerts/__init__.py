"""The watcher's package had this name in the first release."""
