"""The errors that reach the user as a message rather than as a crash."""

from collections.abc import Iterable


class InputError(Exception):
    """The user gave us something that we cannot use."""

    def __init__(self, message: str, *, help: str = "") -> None:
        super().__init__(message)
        self.help = help


def nearest_spelling(word: str, choices: Iterable[str]) -> str:
    """Help text that names the closest valid word."""
    from difflib import get_close_matches

    valid = sorted(choices)
    if close := get_close_matches(word.lower(), valid, n=1, cutoff=0.5):
        return f"did you mean {close[0]}?"
    if len(valid) <= 12:
        return f"choose from: {', '.join(valid)}"
    return f"the nearest is {get_close_matches(word.lower(), valid, n=1, cutoff=0)[0]}"
