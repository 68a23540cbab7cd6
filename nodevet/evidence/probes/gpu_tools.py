"""Saved output of gpu tools."""

from nodevet.evidence.pieces import Format

FORMATS: tuple[Format, ...] = ()
