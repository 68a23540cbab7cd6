"""Rules: probe_ib."""
