"""Log files are found, decoded and followed here, as bytes."""
