"""Saved output of fabric tools."""

from nodevet.evidence.pieces import Format

FORMATS: tuple[Format, ...] = ()
