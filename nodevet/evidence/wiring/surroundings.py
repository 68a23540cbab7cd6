"""What the lines around some lspci output say about how much of the bus it shows."""

import re
from collections.abc import Sequence

from nodevet.evidence.pieces import Line

_PROMPT = re.compile(r"\s*(?:\(\S{1,40}\) )?(?:\[?[\w.-]{1,40}@[^$#]{1,200})?[$#](?:\s|$)")
_SECTION_RULE = re.compile(r"\s*_{20,}\s*$")  # As nvidia-bug-report.sh writes between commands.
_COMMAND = re.compile(r"\blspci\b(?!:)(.*)")
_SELECTION = re.compile(r"\s-[a-zA-Z]{0,8}[sd]|\|(?!\s*(?:tee|cat|less|more)\b)")
_ELISION = re.compile(r"[\s|]*[\[(<]?(?:\.{3,}|…|snip|truncated)", re.I)
_LOOK_BACK = 3


def is_prompt(line: Line) -> bool:
    """Whether the line shows that the command before it ran to its end."""
    return bool(_PROMPT.match(line.text) or _SECTION_RULE.match(line.text))


def is_elision(line: Line) -> bool:
    return bool(_ELISION.match(line.text))


def arguments_in(line: Line) -> str | None:
    """What follows the word lspci, if the line holds it."""
    command = _COMMAND.search(line.text) if "lspci" in line.text else None
    return command[1] if command else None


def is_selection(lines: Sequence[Line], start: int) -> bool:
    """Whether the command above `start` picks out some devices, or some lines."""
    for line in reversed(lines[max(start - _LOOK_BACK, 0) : start]):
        if (arguments := arguments_in(line)) is not None:
            return bool(_SELECTION.search(arguments))
        if "grep " in line.text:
            return True
    return False
