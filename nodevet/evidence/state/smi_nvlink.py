"""nvidia-smi -L, and nvidia-smi nvlink -s and -e, which put the links under the same lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import (
    MAX_STRAY_LINES,
    NO_READING,
    Cell,
    is_elision,
    piece,
    rows,
    starts_other_output,
)
from nodevet.evidence.state.smi_listing import without_masked_uuids
from nodevet.model.gpu import Driver, DriverState, Gpu, LinkState, NvLink
from nodevet.model.reading import UNTOLD, Missing, Reading, value_or
from nodevet.model.snapshot import Snapshot

_GPU = re.compile(
    r"GPU ([0-9]{1,3}): ([^()]{1,80}?(?:\([^U][^()]{0,20}\))?)(?: ?\(UUID: ?([^)]*)(\))?)?"
)
_LINK = re.compile(r"Link ([0-9]{1,2})([:,]) ?(.*)")
_SPEED = re.compile(r"([0-9]{1,4}(?:\.[0-9]{1,6})?) GB/s")
_STATES = {"inactive": LinkState.DOWN, "active": LinkState.UP, "sleep": LinkState.ASLEEP}
_COUNTERS = {  # The names are those of the live collector.
    "replay errors": "replay",
    "recovery errors": "recovery",
    "crc errors": "crc",
    "crc flit errors": "crc",
    "crc data errors": "data-crc",
    "data crc errors": "data-crc",
    "rx errors": "receive",
    "local link integrity errors": "integrity",
    "total link recovery events": "recovery",
    "symbol errors": "symbol",
}
_LINK_COUNTS = (1, 2, 4, 6, 8, 12, 18, 36)  # What GPUs are built with.


@dataclass
class _Entry:
    """One GPU's line, and those under it."""

    row: Cell
    index: int
    name: str
    uuid: str | None  # None where the line has no whole UUID part.
    states: dict[int, Cell] = field(default_factory=dict)
    counters: dict[int, dict[str, Cell]] = field(default_factory=dict)
    verdict: Cell | None = None  # A sentence in the place of the links.
    elided: bool = False

    @property
    def links(self) -> list[int]:
        return sorted({*self.states, *self.counters})

    def take(self, row: Cell) -> bool:
        if link := _LINK.fullmatch(row.text):
            label, colon, count = link[3].rpartition(":")
            if name := _COUNTERS.get(label.lower()):
                self.counters.setdefault(int(link[1]), {})[name] = row.holding(count.strip())
            elif link[2] == ":" and not colon and (_state(row.holding(link[3])) or not row.open):
                self.states[int(link[1])] = row.holding(link[3])
        elif "all links are inactive" in row.text.lower() or "does not have or support" in row.text:
            self.verdict = row
        elif is_elision(row):
            self.elided = True
        else:
            return row.text.startswith("MIG ")
        return True


def _state(cell: Cell) -> LinkState | None:
    return (
        LinkState.UP if _SPEED.fullmatch(cell.text) else _STATES.get(cell.text.strip("<>").lower())
    )


def _link(entry: _Entry, index: int) -> NvLink:
    status, counters = entry.states.get(index), entry.counters.get(index, {})
    speed = _SPEED.fullmatch(status.text) if status else None
    counts = {name: values.reading(cell, values.error_count) for name, cell in counters.items()}
    known = {name: count for name, count in counts.items() if isinstance(count, int)}
    unread = (count for count in counts.values() if isinstance(count, Missing))
    worst = counters[max(known, key=known.__getitem__)] if known else None
    return NvLink(
        source=(status or next(iter(counters.values()))).cite,
        cites={"errors": values.cite_count(worst)} if worst else {},
        index=index,
        state=values.reading(status, _state) if status else UNTOLD,
        speed_mbps=round(float(speed[1]) * 1000) if speed else UNTOLD,
        errors=tuple(known.items()) or next(unread, UNTOLD),
    )


def _links(entry: _Entry, unseen: list[int]) -> Reading[tuple[NvLink, ...]]:
    if not entry.links:
        if entry.verdict is None:
            return UNTOLD
        return () if "inactive" in entry.verdict.text.lower() else values.NOT_REPORTED
    links = [_link(entry, index) for index in entry.links]
    links += [NvLink(source=entry.row.cite, index=index, state=values.CUT) for index in unseen]
    return tuple(sorted(links, key=lambda link: link.index))


def _unseen(entry: _Entry, entries: list[_Entry], at_end: bool) -> list[int]:
    """Links that the text may have lost. Elsewhere, a link that is not listed is down."""
    if not entry.states or not (entry.elided or (at_end and entry is entries[-1])):
        return []
    like = [
        e.links[-1]
        for e in entries
        if e is not entry and e.name == entry.name and e.states and not e.elided
    ]
    last = entry.links[-1]
    has_down = any(_state(cell) is LinkState.DOWN for cell in entry.states.values())
    # With no sibling to go by, one more link stands for any number, but must not excuse a down one.
    highest = max(like, default=last if has_down and last + 1 in _LINK_COUNTS else last + 1)
    return [i for i in range(0 if entry.elided else last, highest + 1) if i not in entry.states]


def _how_cut(entries: list[_Entry]) -> str:
    *others, last = entries
    like = [entry for entry in others if entry.name == last.name and entry.links]
    if any(entry.elided for entry in entries):
        return "lines are left out"
    if like and not last.verdict and (last.links or [-1])[-1] < like[-1].links[-1]:
        return f"it ends before the last link of GPU {last.index}"
    if not like and last.links and last.links[-1] + 1 not in _LINK_COUNTS:
        return f"it ends before the last link of GPU {last.index}"
    return ""


def _pieces(entries: list[_Entry], last: Cell, at_end: bool) -> Iterator[Piece]:
    # Many programs print "GPU 0: ...", so a UUID or a link must show that this is nvidia-smi.
    whole = [entry for entry in entries if entry.uuid is not None or entry.links or entry.verdict]
    form = "nvidia-smi nvlink" if any(e.links or e.verdict for e in whole) else "nvidia-smi -L"
    if not whole:
        if "(UUID" in entries[0].row.text:
            yield piece(form, entries[0].row, last, Snapshot(), NO_READING)
        return
    gpus = []
    for entry in whole:
        odd = (cell for cell in entry.states.values() if _state(cell) is not LinkState.UP)
        slowest = sorted(entry.states.values(), key=_speed_of)[:1]
        cited = next(odd, None) or next(iter(slowest), entry.verdict)
        gpus.append(
            Gpu(
                source=entry.row.cite,
                cites={"nvlinks": cited.cite} if cited else {},
                index=entry.index,
                name=values.reading(entry.row.closed(entry.name), values.words),
                uuid=value_or(
                    values.reading(entry.row.closed(entry.uuid or ""), values.uuid), UNTOLD
                ),
                nvlinks=_links(entry, _unseen(entry, whole, at_end)),
            )
        )
    driver = Driver(source=whole[0].row.cite, state=DriverState.READY)
    cut = "its last line is cut" if entries[-1] is not whole[-1] and last.open else _how_cut(whole)
    yield piece(
        form, whole[0].row, last, Snapshot(driver=driver, gpus=without_masked_uuids(gpus)), cut
    )


def _speed_of(cell: Cell) -> float:
    speed = _SPEED.fullmatch(cell.text)
    return float(speed[1]) if speed else 0


def read(text: Text) -> Iterator[Piece]:
    entries: dict[int, _Entry] = {}
    entry: _Entry | None = None
    last = Cell("", text.name, 0)
    strays = 0
    for row in rows(text):
        gpu = _GPU.fullmatch(row.text)
        if not gpu and entry and entry.take(row):
            last, strays = row, 0
            continue
        strays = 0 if gpu else strays + 1
        is_over = (
            int(gpu[1]) in entries if gpu else strays > MAX_STRAY_LINES or starts_other_output(row)
        )
        if entries and is_over:
            # People paste only the first lines, so prose after a list does not prove it whole.
            yield from _pieces(list(entries.values()), last, at_end=not gpu)
            entries, entry = {}, None
        if gpu:
            last = row
            entry = entries[int(gpu[1])] = _Entry(
                row, int(gpu[1]), gpu[2], gpu[3] if gpu[4] else None
            )
    if entries:
        yield from _pieces(list(entries.values()), last, at_end=True)
