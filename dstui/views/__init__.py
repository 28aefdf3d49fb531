"""A session is frozen here into the rows, gauges and timeline that the screen shows."""
