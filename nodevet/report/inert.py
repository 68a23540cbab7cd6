"""Keeps outside text, such as a process name in a log line, from acting on whatever shows it."""

import re
import unicodedata

# Control characters, the marks that reorder or hide text, stray surrogates, and line breaks.
_ACTIVE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_NOT_PLAIN = re.compile("[^ -~]")
_UNSAFE_IN_A_REASON = re.compile(r"[^A-Za-z0-9 .,:;/_+=%@()\[\]-]")


def for_terminal(text: str) -> str:
    return text if text.isprintable() else _NOT_PLAIN.sub(_spelt_out, text)


def _spelt_out(match: re.Match[str]) -> str:
    if (character := match[0]) in "\t\n":
        return " "
    active = unicodedata.category(character) in _ACTIVE_CATEGORIES
    return ascii(character)[1:-1] if active else character


def for_one_line(text: str) -> str:
    """Plain ASCII with no quotes or pipes: NHC passes our line through a shell's eval."""
    return _UNSAFE_IN_A_REASON.sub("_", text.replace("'", ""))
