"""Page through logs of any size. Only the visible lines are in memory."""
