"""Saved logs: their wrappers, their clocks, and the order of their lines and boots."""
