"""Jobs are started, attached to, revived, stopped, run again and listed here."""
