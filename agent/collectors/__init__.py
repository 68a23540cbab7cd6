"""Reads the node into a snapshot, and judges nothing."""
