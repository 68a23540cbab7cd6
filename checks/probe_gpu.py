"""Rules: probe_gpu."""
