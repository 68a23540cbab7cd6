"""Lays text out for a terminal."""

import re
import textwrap
from collections.abc import Iterable

from nodevet.report.inert import for_terminal

_STYLES = {
    "fail": "1;31",
    "warn": "1;33",
    "unknown": "1;35",
    "pass": "1;32",
    "info": "1;36",
    "heading": "1",
}


class Page:
    """Everything passes through `line`, which makes it inert."""

    def __init__(self, width: int = 100, colour: bool = False) -> None:
        self._width = max(width, 40)
        self._colour = colour
        self._lines: list[str] = []

    def line(self, text: str, lead: str = "", hang: str | None = None, style: str = "") -> None:
        """`lead` starts the first line, in `style`, and `hang` starts any further ones."""
        lead = for_terminal(lead)
        lines = textwrap.wrap(
            for_terminal(text),
            self._width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead) if hang is None else hang,
            break_on_hyphens=False,
            break_long_words=False,
        ) or [lead.rstrip()]
        self._lines += [self._styled(lines[0], lead.rstrip(), style), *lines[1:]]

    def unwrapped(self, text: str, lead: str = "", style: str = "") -> None:
        """For a line that must stand alone, or be copied whole."""
        lead = for_terminal(lead)
        self._lines.append(self._styled(lead + for_terminal(text), lead.rstrip(), style))

    def _styled(self, line: str, lead: str, style: str) -> str:
        if not (self._colour and style):
            return line
        return f"\x1b[{_STYLES[style]}m{lead}\x1b[0m{line[len(lead) :]}"

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip()


def name_range(names: Iterable[str], most: int = 6) -> str:
    """GPU 0, GPU 1 and GPU 2 become GPU 0-2."""
    runs: list[tuple[str, int, int] | str] = []
    for name in names:
        match = re.fullmatch(r"(GPU |mlx5_|nvme)(0|[1-9][0-9]{0,3})", name)
        last = runs[-1] if runs else ""
        if match and isinstance(last, tuple) and last[::2] == (match[1], int(match[2]) - 1):
            runs[-1] = (last[0], last[1], int(match[2]))
        else:
            runs.append((match[1], int(match[2]), int(match[2])) if match else name)
    words = [
        run if isinstance(run, str) else f"{run[0]}{run[1]}" + f"-{run[2]}" * (run[2] > run[1])
        for run in runs
    ]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
