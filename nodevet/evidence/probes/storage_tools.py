"""Saved output of storage tools."""

from nodevet.evidence.pieces import Format

FORMATS: tuple[Format, ...] = ()
