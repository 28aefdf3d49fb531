"""These modules find the sources of a job's series, follow them, and join them."""
