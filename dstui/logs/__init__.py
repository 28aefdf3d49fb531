"""A log's bytes become clues and progress here."""
