"""Judgement: pure functions of a snapshot, with no I/O and no clock."""
