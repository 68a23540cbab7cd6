"""The keys, and what the marks mean."""

from nodevet.tui.ink import Line, fit, say, side_by_side, wrapped
from nodevet.tui.keys import GROUPS
from nodevet.tui.shown import Shown
from nodevet.tui.views.base import Sheet, View

_COLUMN = 39
_MARKS = (
    ("✖ FAIL", "fail", "take the node out of service"),
    ("▲ WARN", "warn", "jobs can run; look when convenient"),
    ("→ hit", "warn", "suffers from a fault that lies in another part"),
    ("?", "unknown", "could not be read, which is neither zero nor healthy"),
    ("n/a", "dim", "the hardware has no such thing"),
    ("-", "dim", "no rate yet, or not judged"),
)


class Help(View):
    title = "Help"
    hints = (("back", "close"),)

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        blocks = [
            [
                say(f" {title}", "heading"),
                *(fit(say(f" {k.shown}", "bold"), 11) + say(k.help) for k in keys),
                [],
            ]
            for title, keys in GROUPS.items()
        ]
        abreast = max(width // _COLUMN, 1)
        body: list[Line] = []
        for start in range(0, len(blocks), abreast):
            body += side_by_side(blocks[start : start + abreast], _COLUMN)
        body.append(say(" Marks", "heading"))
        body += [fit(say(f" {mark}", style), 11) + say(means) for mark, style, means in _MARKS]
        mouse = (
            "Click a tab, a row, a key in the footer or the rewind bar. ctrl+p opens the palette."
        )
        return Sheet([*body, [], *wrapped(mouse, width, lead=" ")])
