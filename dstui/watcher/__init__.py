"""The watcher looks for hangs, warns, notifies and retries, whether or not a viewer is open."""
