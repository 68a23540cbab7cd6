"""Rules: probe_nccl."""
