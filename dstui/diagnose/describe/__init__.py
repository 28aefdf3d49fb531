"""A verdict becomes a Diagnosis here. Each part is written once from the facts, and never edited."""
