"""What a job is: its command, its configuration files, its stack and its model."""
