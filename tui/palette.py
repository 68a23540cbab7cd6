"""Colours for dark and light themes, and plain characters for a terminal without UTF-8."""

from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from nodevet.tui.ink import cells

# Each name's style on a dark background, and on a light one.
_STYLES = {
    "fail": ("bold #ff6b6b", "bold #b3001b"),
    "warn": ("bold #ffc145", "bold #8a5300"),
    "unknown": ("bold #d7a1ff", "bold #7b2cbf"),
    "pass": ("#6bd68a", "#14692e"),
    "info": ("#6cc7e8", "#005f87"),
    "accent": ("#6cb2ff", "#0b57b0"),
    "heading": ("bold #6cb2ff", "bold #0b57b0"),
    "dim": ("#9299a3", "#575d66"),
    "rule": ("#4a505a", "#a4a9b1"),
    "faded": ("italic", "italic"),
    "chosen": ("on #26364d", "on #c3d5ee"),
    "bold": ("bold", "bold"),
    "badge": ("bold reverse", "bold reverse"),
    "heat0": ("#9299a3 on #1b2330", "#575d66 on #d9dfe8"),
    "heat1": ("#e0e0e0 on #173a5e", "#101010 on #bcd4f0"),
    "heat2": ("#ffffff on #1a5490", "#101010 on #94bdec"),
    "heat3": ("#ffffff on #1f6dc0", "#101010 on #6aa5e8"),
}
# As a grey, red is fainter than plain text, and the sick part would be the hardest to see.
_WITHOUT_COLOUR = dict.fromkeys(("fail", "warn", "unknown"), ("bold #ffffff", "bold #000000"))
_LOOKALIKES = {
    "─━═│┃├└┌┐┘┤┬┴┼┊▔▊▎": "--=||+`+++++++:-||",
    "▁▂▃▄▅▆▇█■●·…": "_.-=*####*.~",
    "▸▲▼✖✔→←↑↓\u2573": ">!vx+><^vX",
}
_ASCII = str.maketrans("".join(_LOOKALIKES), "".join(_LOOKALIKES.values()))


@lru_cache(maxsize=512)
def style_of(names: str, dark: bool, colour: bool, base: Style) -> Style:
    styles = _STYLES if colour else _STYLES | _WITHOUT_COLOUR
    return Style.chain(base, *(Style.parse(styles[name][not dark]) for name in names.split()))


def as_ascii(text: str) -> str:
    """Takes up as many cells as the text did."""
    if (text := text.translate(_ASCII)).isascii():
        return text
    return "".join(each if each.isascii() else "?" * cells(each) for each in text)


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(as_ascii(text), style, control) for text, style, control in segments]
