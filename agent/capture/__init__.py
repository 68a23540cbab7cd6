"""Writes one bundle of a node's readings, for a vendor or a colleague."""
