"""Rules: probe_storage."""
