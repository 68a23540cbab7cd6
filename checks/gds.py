"""Rules: gds."""
