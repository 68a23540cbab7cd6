"""Every NVLink as a cell of a heat map, and every port."""

from collections.abc import Callable

from nodevet.model.gpu import LinkState, NvLink
from nodevet.model.metrics import Series
from nodevet.model.reading import Missing, Why, is_missing, value_or
from nodevet.report.page import name_range
from nodevet.tui.figures import count, traffic
from nodevet.tui.ink import Command, Line, Span, fit, heading, say
from nodevet.tui.shown import GpuRow, Shown
from nodevet.tui.views.base import Sheet, View
from nodevet.tui.views.gpu_table import nvlinks_up
from nodevet.tui.views.port_table import LEGEND, RISE_WORDS, no_ports, port_table

Cell = Callable[[Shown, GpuRow, NvLink], tuple[str, str]]
_WIDEST_CELL = 7
_MOST_LINKS = 64
_USUAL_MBPS = 25000


def _new_errors(shown: Shown, row: GpuRow, link: NvLink) -> float:
    parts = (f"{link.index}:{name}" for name, _ in value_or(link.errors, ()))
    return sum(shown.frame.rises.get(Series("nvlink.errors", row.key, part), 0) for part in parts)


def _state(shown: Shown, row: GpuRow, link: NvLink) -> tuple[str, str]:
    if isinstance(link.state, Missing):
        return "?", "unknown"
    if link.is_up and shown.has_finding(row, "nvlink.error") and _new_errors(shown, row, link):
        return "ER", "warn badge"
    if link.is_up:
        return ("up", "heat0 pass") if link.state is LinkState.UP else ("zz", "heat0")
    word = "DN" if link.state is LinkState.DOWN else "BL"
    # Many boards leave links unwired, and the checks know which.
    return (word, "fail badge") if shown.has_finding(row, "nvlink.") else (word.lower(), "dim")


def _traffic(shown: Shown, row: GpuRow, link: NvLink) -> tuple[str, str]:
    if not link.is_up:
        return _state(shown, row, link)
    if (rate := shown.rate("nvlink.sent_bytes", row.key, str(link.index))) is None:
        return "-", "dim"
    full = rate / 1e6 / (value_or(link.speed_mbps, 0) or _USUAL_MBPS)
    return f"{rate / 1e9:.0f}", f"heat{min(1 + int(full * 3), 3) if full > 0.01 else 0}"


def _errors(shown: Shown, row: GpuRow, link: NvLink) -> tuple[str, str]:
    if not link.is_up and not isinstance(link.state, Missing):
        return _state(shown, row, link)
    if isinstance(link.errors, Missing):
        return ("-", "dim") if link.errors.why is Why.UNSUPPORTED else ("?", "unknown")
    if not (total := sum(number for _, number in link.errors)):
        return "0", "heat0"
    rise = _new_errors(shown, row, link)
    return (f"+{count(rise)}", "warn badge") if rise else (count(total), "heat0 warn")


_MAPS: tuple[tuple[str, str, Cell], ...] = (
    ("state", "zz asleep, ER new errors, DN down, BL blocked, dn unused", _state),
    ("traffic", "GB/s sent", _traffic),
    ("errors", f"in all, or +new in the last {RISE_WORDS}", _errors),
)


class Fabric(View):
    title = "Fabric"
    hints = (("mode", "next map"),)

    def __init__(self) -> None:
        super().__init__()
        self._first = 0

    def obey(self, command: Command, shown: Shown) -> Command | None:
        if command.name not in ("mode", "side"):
            return super().obey(command, shown)
        self._first = (self._first + (command.value or 1)) % len(_MAPS)
        return None

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        ports = [say(" ") + line for line in port_table(shown, width - 1)]
        ports = ports if shown.ports else [no_ports(shown)]
        numbers = sorted({x.index for row in shown.gpus for x in value_or(row.gpu.nvlinks, ())})
        body: list[Line] = []
        if numbers:
            fitting = max((height - len(ports) - 1) // (len(shown.gpus) + 3), 1)
            for title, legend, cell in (_MAPS * 2)[self._first :][: min(fitting, len(_MAPS))]:
                body.append(heading(f"NVLink {title}", width, legend))
                body += _heat_map(shown, numbers[:_MOST_LINKS], cell, width)
                body += [[]] * (fitting > 1)
        else:
            body += [heading("NVLink", width), say(f" {_why_none(shown)}", "dim"), []]
        return Sheet([*body, heading("Ports", width, LEGEND * bool(shown.ports)), *ports])


def _why_none(shown: Shown) -> str:
    if dead := [row.label for row in shown.gpus if shown.has_finding(row, "nvlink.down")]:
        return f"No link is up on {name_range(dead)}."
    for row in shown.gpus:
        reading = row.gpu.nvlinks if row.gpu.trouble is None else row.gpu.trouble
        if isinstance(reading, Missing) and not is_missing(reading, Why.UNSUPPORTED):
            return f"No link was read: {reading.detail}"
    return "These GPUs have no NVLink." if shown.gpus else "No GPU to show."


def _heat_map(shown: Shown, numbers: list[int], cell: Cell, width: int) -> list[Line]:
    left = max(len(row.label) for row in shown.gpus) + 2
    size = max(min((width - left) // len(numbers), _WIDEST_CELL), 3)
    if size > 4:
        size = min(size, (width - left - 16) // len(numbers))
    totals = width - left - size * len(numbers) >= 14
    titles = " link".ljust(left) + "".join(f"{number:>{size}}" for number in numbers)
    lines = [say(titles + ("     up   GB/s" if totals else ""), "dim")]
    for row in shown.gpus:
        line = fit(say(f" {row.label}", "bold", Command("device", row.key)), left)
        reading = row.gpu.nvlinks if row.gpu.trouble is None else row.gpu.trouble
        if isinstance(reading, Missing):
            style = {Why.LOST: "fail", Why.UNSUPPORTED: "dim"}.get(reading.why, "unknown")
            lines.append(line + say(f" {reading.why.value.upper()}: {reading.detail}", style))
            continue
        links = {link.index: link for link in reading}
        for number in numbers:
            text, style = cell(shown, row, links[number]) if number in links else ("", "")
            text = _squeezed(text, size)
            gap = " " * (len(text) < size)
            line += [Span(gap), Span(text.rjust(size - len(gap)), style)]
        if totals:
            line += fit(nvlinks_up(shown, row), 7, right=True)
            line += fit(traffic(shown.nvlink_rate(row)), 7, right=True)
        lines.append(line)
    return lines


def _squeezed(text: str, size: int) -> str:
    """+4.3k becomes +4k, and +430k becomes +++."""
    if len(text) > size and "." in text:
        text = text.partition(".")[0] + text[-1]
    return text if len(text) <= size else ("+" if text[0] == "+" else "#") * size
