"""The events that a recorder and a watcher write, and what they add up to. Nothing here touches a file."""
