"""Rules: load."""
