"""The tables in which a drill shows its readings."""

from collections.abc import Callable, Sequence
from typing import Any

from nodevet.model.reading import Missing, Why
from nodevet.report.page import Page


def write_table(
    page: Page, title: str, heads: Sequence[str], rows: Sequence[Sequence[str]]
) -> None:
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    page.gap()
    page.line("", title, style="heading")
    for row in (heads, *rows):
        page.unwrapped("  ".join(map(str.ljust, row, widths)).rstrip(), "  ")


def shown(reading: Any, spell: Callable[[Any], str] = str) -> str:
    if not isinstance(reading, Missing):
        return spell(reading)
    return "n/a" if reading.why is Why.UNSUPPORTED else reading.why.value
