"""Each file here knows one kind of checkpoint: `recognises` tells it by its files, and `check` raises its flaw."""
