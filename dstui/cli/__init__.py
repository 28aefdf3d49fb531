"""Arguments, lazy dispatch and exit statuses."""
