"""An incident is something that may be why the job failed. This package finds them, and prefers none."""
