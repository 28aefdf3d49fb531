"""Logs of any size are paged through here. Only the visible lines are in memory."""
