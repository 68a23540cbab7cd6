"""Keeps outside text, such as a process name in a log line, from acting on whatever shows it."""

import re

# Control characters, and the marks that reorder or hide text.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
_UNSAFE_IN_A_REASON = re.compile(r"[^A-Za-z0-9 .,:;/_+=%@()\[\]-]")


def for_terminal(text: str) -> str:
    return _ACTIVE.sub(lambda match: " " if match[0] in "\t\n" else ascii(match[0])[1:-1], text)


def for_one_line(text: str) -> str:
    """Plain ASCII with no quotes or pipes: NHC passes our line through a shell's eval."""
    return _UNSAFE_IN_A_REASON.sub("_", text.replace("'", ""))
