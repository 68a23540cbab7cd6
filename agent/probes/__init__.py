"""Probes: the only code that puts load on the node, and only when the operator asks."""
