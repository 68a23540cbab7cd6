"""The tree of `lspci -t` and `-tv`.

Pastes shift columns, so the drawing is read by its marks: `+-` has siblings to come, `\\-` is the
last, and each `|` before one stands for a list further up that is still open.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.wiring.pci_bus import finish, host_of
from nodevet.evidence.wiring.pci_names import BRIDGE, Product, class_by_product, product
from nodevet.evidence.wiring.surroundings import is_elision, is_selection
from nodevet.model.pci import MELLANOX, NVIDIA, PciDevice, Role
from nodevet.model.reading import UNTOLD, Missing
from nodevet.model.snapshot import Input, Snapshot

_BUS = r"\[(?:([0-9a-f]{4,8}):)?([0-9a-f]{2})(?:-([0-9a-f]{2}))?\]"
_SLOT = r"([01][0-9a-f]\.[0-7])"
# Markdown swallows the backslash of a last branch.
_BRANCH = re.compile(r"([\s|]*)([+\\`]?)-(?=\+-\[|\[[0-9a-f]|[01][0-9a-f]\.[0-7])(\S*)\s*(.*)")
_TOKEN = re.compile(rf"\+|{_SLOT}(?:-{_BUS})?|{_BUS}")
_LONGEST_LINE = 2000
_LAST_BUS = 0xFF


@dataclass
class _Place:
    """Where the next item hangs. An excerpt may not show its bus."""

    domain: str = "0000"
    bus: int | None = None
    last_bus: int = _LAST_BUS
    parent: str | None = None
    host_bridge: str | None = None
    latest: str = ""  # The item before, in a list of several.
    after_bridge: bool = False
    column: int = -2  # Of a list's marks.
    trusted: bool = True  # No line has been lost since the list began.


@dataclass
class _Tree:
    text: Text
    first: Line
    last: Line
    selection: bool
    broken: bool = False
    lists: list[_Place] = field(default_factory=list)
    devices: list[PciDevice] = field(default_factory=list)
    domain: str = "0000"

    def lose_track(self) -> None:
        self.broken = True
        for place in self.lists:
            place.trusted = False


def read(text: Text) -> Iterator[Piece]:
    lines = [line for line in text.lines if line.text.strip()]
    tree: _Tree | None = None
    for at, line in enumerate(lines):
        branch = _BRANCH.match(line.text) if len(line.text) <= _LONGEST_LINE else None
        if branch is None and tree and (is_elision(line) or _is_wrapped(lines, at, tree)):
            if is_elision(line):
                tree.lose_track()
            continue
        is_top = bool(branch and not branch[1].strip() and _is_top(branch, tree))
        if tree and (branch is None or is_top):
            yield from _piece(tree, may_be_cut=False)
            tree = None
        if branch:
            tree = tree or _Tree(text, line, line, is_selection(lines, at), broken=not is_top)
            tree.last = line
            _follow(tree, line, branch, _Place() if is_top else _resume(tree, branch))
    if tree:
        yield from _piece(tree, may_be_cut=True)


def _is_top(branch: re.Match[str], tree: _Tree | None) -> bool:
    opens_roots = branch[3].startswith("+")
    return not branch[2] and (opens_roots or (branch[3][0] == "[" and not (tree and tree.lists)))


def _is_wrapped(lines: Sequence[Line], at: int, tree: _Tree) -> bool:
    """Whether the line is the end of a long name, in a tree that goes on below it."""
    return bool(tree.lists) and at + 1 < len(lines) and bool(_BRANCH.match(lines[at + 1].text))


def _resume(tree: _Tree, branch: re.Match[str]) -> _Place:
    """The open list that a line continues, or an unknown place if lines have been lost."""
    depth = branch[1].count("|")
    if depth != len(tree.lists) - 1 or tree.selection:
        tree.lose_track()
        # Someone who cuts out one branch drops the bars of the outer lists, but not the columns.
        columns = (place.column - len(branch[1]) for place in tree.lists)
        depth = next((at for at, offset in enumerate(columns) if abs(offset) <= 1), depth)
    del tree.lists[depth + 1 :]
    item = _TOKEN.match(branch[3])
    if not (item and depth < len(tree.lists) and _belongs(item, tree.lists[depth])):
        tree.lose_track()
        del tree.lists[depth:]
        tree.lists += [_Place(tree.domain) for _ in range(len(tree.lists), depth + 1)]
    return tree.lists[depth] if branch[2] == "+" else tree.lists.pop()


def _belongs(item: re.Match[str], place: _Place) -> bool:
    slot, below = item[1], item[3]
    if slot is None:  # A bus names itself.
        return place.trusted
    if place.bus is None or slot <= place.latest:
        return False
    in_range = below is not None and place.bus < int(below, 16) <= place.last_bus
    if place.trusted:
        return below is None or in_range or int(below, 16) == 0
    same_card = not below and not place.after_bridge and slot[:2] == place.latest[:2]
    return same_card or (in_range and place.parent is not None)


def _follow(tree: _Tree, line: Line, branch: re.Match[str], place: _Place) -> None:
    """Reads along one line, each item of which hangs below the one before."""
    tokens = list(_TOKEN.finditer(branch[3]))
    for token in tokens:
        slot, _, first_bus, last_bus, domain, bus, _ = token.groups()
        if token[0] == "+":
            place.column = branch.start(3) + token.start()
            tree.lists.append(place)
        elif slot is None:
            tree.domain = domain or place.domain
            root = place.host_bridge or f"{tree.domain}:{bus}"
            known = place.parent is not None or len(tree.lists) <= 1
            place = _Place(tree.domain, int(bus, 16), place.last_bus, place.parent)
            place.host_bridge = root if known else None
        else:
            place.latest, place.after_bridge = slot, first_bus is not None
            address = None if place.bus is None else f"{place.domain}:{place.bus:02x}:{slot}"
            named = product(branch[4]) if token is tokens[-1] and branch[4] else Product()
            if address:
                tree.devices.append(_device(tree.text.cite(line), address, place, named, token))
            below = int(first_bus, 16) if first_bus else None
            last = int(last_bus or first_bus, 16) if first_bus else _LAST_BUS
            place = _Place(place.domain, below or None, last, address, place.host_bridge)


def _device(
    source: str, address: str, place: _Place, named: Product, token: re.Match[str]
) -> PciDevice:
    # A name at the end of a bridge's line is the bridge's own, with nothing below it.
    is_bridge = token[3] is not None or token.string[token.end() :].startswith("-")
    return PciDevice(
        source=source,
        address=address,
        parent=place.parent,
        host_bridge=place.host_bridge or UNTOLD,
        vendor=named.vendor,
        device=named.device,
        name=named.name,
        class_code=BRIDGE if is_bridge else class_by_product(named, int(address[-1])),
    )


def _piece(tree: _Tree, *, may_be_cut: bool) -> Iterator[Piece]:
    if not tree.devices:
        return
    devices = finish(tree.devices, classes_guessed=True)
    incomplete = ""
    if not tree.selection and (tree.broken or tree.lists):
        incomplete = "some of the tree's branches are left out or cut off"
    # Without names no GPU can be told, and -d prunes a tree to one vendor's devices.
    leaves = (d for d in devices if isinstance(d.name, str) or isinstance(d.device, int))
    named = len({device.vendor for device in leaves}) > 1
    whole = named and not (tree.selection or incomplete or (may_be_cut and _ends_early(tree)))
    snapshot = Snapshot(
        complete=frozenset({"pci"} if whole else ()), pci=devices, host=host_of(devices)
    )
    described = Input(
        name=tree.text.name,
        format="lspci -t",
        lines=(tree.first.number, tree.last.number),
        incomplete=incomplete,
    )
    yield Piece(described, snapshot)


def _ends_early(tree: _Tree) -> bool:
    """Whether a cut in the last line could have hidden a part that jobs use."""
    last = tree.devices[-1]
    if last.source != tree.text.cite(tree.last) or isinstance(last.vendor, Missing):
        return True
    return last.vendor in (NVIDIA, MELLANOX) and last.role is Role.OTHER and last.address[-1] == "0"
