"""Fuzzes each of our parsers, through to the rules and the reports."""
