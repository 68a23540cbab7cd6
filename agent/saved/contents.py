"""Sorts the members of one folder or archive into captures, copied nodes and text."""

import io
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from msgspec.structs import replace

from nodevet.agent.collectors.host import boot_time
from nodevet.agent.collectors.kernel_log import KMSG, parse_ring, tally_records
from nodevet.agent.saved import bundle
from nodevet.agent.saved.copied_node import read_copied_node
from nodevet.agent.saved.copied_tree import (
    CopiedTree,
    Folder,
    Leaf,
    Link,
    OnDisk,
    content_of,
    entry_at,
    put,
)
from nodevet.agent.saved.limits import MAX_HELD, Budget
from nodevet.agent.saved.members import Kind, Member, unreadable
from nodevet.agent.saved.streams import CHUNK_BYTES
from nodevet.evidence.pieces import Piece
from nodevet.model.reading import Missing
from nodevet.model.snapshot import Input, Snapshot

# Only the kernel's own names: someone's proc/dmesg.txt is a log like any other.
_KERNEL_FILE = re.compile(
    r"(?:^|(?<=/))(?:"
    r"sys/(?:block|bus|class|dev|devices|firmware|fs|hypervisor|kernel|module|power)"
    r"|proc/(?:[0-9]+|self|sys|driver|irq|bus|net|fs|cpuinfo|meminfo|stat|uptime|modules|mounts"
    r"|cmdline|version|interrupts|kallsyms|kcore)"
    r")(?:/|$)"
)
_SYSTEM_FOLDER = re.compile(r"(?:^|/)(?:etc|dev|run)/")
_LARGEST_SYSTEM_FILE = 16 << 10  # Those that the collectors ask for, such as etc/hostname.
_LARGEST_KERNEL_FILE = 1 << 20
_LARGEST_RING = 4 << 20  # A larger one is streamed, like any other log.
_LONGEST_PATH = 4096
_BYTES_PER_ENTRY = 200
_BUNDLE_FILES = (bundle.MANIFEST, bundle.SNAPSHOT, bundle.LOG, bundle.HISTORY)
ReadMember = Callable[[BinaryIO, str], list[Piece]]  # Gives nothing for what is of no interest.


def _cut_short(pieces: list[Piece], name: str, reason: str) -> list[Piece]:
    if not reason:
        return pieces
    known = [piece for piece in pieces if piece.input.format]
    marked = [piece._replace(input=replace(piece.input, incomplete=reason)) for piece in known]
    return marked or [unreadable(name, reason)]


class Contents:
    """Members come once and in any order, so what belongs together is judged at the end."""

    def __init__(
        self, name: str, cite: Callable[[str], str], read: ReadMember, budget: Budget
    ) -> None:
        self._name = name
        self._cite = cite
        self._read = read
        self._budget = budget
        self._top: Folder = {}
        self._roots: dict[str, None] = {}  # The folders that hold sys or proc, each with its slash.
        self._undecided: dict[str, None] = {}  # Text, unless a capture or a copied node claims it.
        self._pieces: dict[str, list[Piece]] = {}

    def add(self, member: Member) -> None:
        path = member.path
        if not path or posixpath.basename(path).startswith("._"):  # macOS's attribute files.
            return
        if in_kernel := _KERNEL_FILE.search(path):
            self._roots[path[: in_kernel.start()]] = None
        if member.kind is Kind.FOLDER:
            self._put(path, {})
        elif member.kind is Kind.LINK:
            self._put(path, Link(member.target[:_LONGEST_PATH]))
        elif member.kind is Kind.HARD_LINK:
            if isinstance(original := entry_at(self._top, member.target), bytes | Link):
                self._put(path, original)
        elif member.open is None:
            self._put(path, b"")
        elif in_kernel:
            self._keep(member, member.open, _LARGEST_KERNEL_FILE)
        else:
            self._add_other(member, member.open)

    def _put(self, path: str, entry: Leaf | Folder) -> None:
        size = len(entry.target if isinstance(entry, Link) else entry)
        self._budget.hold(put(self._top, path, entry) * _BYTES_PER_ENTRY + len(path) + size)

    def _add_other(self, member: Member, open_it: Callable[[], BinaryIO]) -> None:
        path = member.path
        if posixpath.basename(path) in _BUNDLE_FILES:
            limit = MAX_HELD
        elif f"/{path}".endswith(f"/{KMSG}"):
            limit = _LARGEST_RING
        else:
            limit = _LARGEST_SYSTEM_FILE if _SYSTEM_FOLDER.search(path) else -1
        if member.size <= limit and self._keep(member, open_it, limit):
            self._undecided[path] = None
        else:
            self._put(path, b"")
            self._read_text(path, open_it, member.damage)

    def _keep(self, member: Member, open_it: Callable[[], BinaryIO], limit: int) -> bool:
        if member.on_disk:
            self._put(member.path, OnDisk(member.on_disk))
            return True
        stream, content = open_it(), bytearray()
        while chunk := stream.read(min(limit - len(content), CHUNK_BYTES)):
            content += chunk
        if member.damage() and limit != _LARGEST_RING:  # Half a number is another number.
            return False
        # tar pads each sysfs file to the 4096 bytes that it claims to have.
        padded = content.endswith(b"\0") and (text := content.rstrip(b"\0")).endswith(b"\n")
        self._put(member.path, bytes(text if padded and b"\0" not in text else content))
        return True

    def _read_text(
        self, path: str, open_it: Callable[[], BinaryIO], damage: Callable[[], str] = str
    ) -> None:
        name = self._cite(path)
        try:
            with open_it() as stream:
                pieces = _cut_short(self._read(stream, name), name, damage())
        except OSError as error:
            pieces = [unreadable(name, f"it cannot be read: {error.strerror}")]
        if pieces:
            self._pieces[path] = pieces

    def finish(self, damage: str, since: float | None) -> list[Piece]:
        captures = list(self._captures(damage, since))
        nodes = self._nodes(damage, since)
        for path in self._undecided:
            if not _in_settings(path, nodes):
                self._read_kept(path)
        pieces = [*captures, *(piece for each in nodes.values() for piece in each)]
        for path, found in self._pieces.items():
            if not _in_settings(path, nodes):
                pieces += _on_host(found, _host_of(path, nodes))
        if not damage:
            return pieces
        if not any(piece.input.format for piece in pieces):
            return [unreadable(self._name, damage)]
        whole = Piece(Input(name=self._name, format="archive", incomplete=damage), Snapshot())
        known = [
            piece for piece in pieces if piece.input.format or piece.input.incomplete != damage
        ]
        return [*known, *_on_host([whole], known[-1].snapshot.hostname)]

    def _read_kept(self, path: str) -> None:
        entry = entry_at(self._top, path)
        if isinstance(entry, bytes):
            self._read_text(path, lambda: io.BytesIO(entry))
        elif isinstance(entry, OnDisk):
            self._read_text(path, lambda: open(entry.path, "rb"))  # noqa: SIM115

    def _content(self, path: str, limit: int = MAX_HELD) -> bytes | None:
        entry = entry_at(self._top, path)
        try:
            return content_of(entry, limit) if isinstance(entry, bytes | OnDisk) else None
        except OSError:
            return None

    def _captures(self, damage: str, since: float | None) -> Iterator[Piece]:
        for path in [p for p in self._undecided if posixpath.basename(p) == bundle.MANIFEST]:
            content = self._content(path)
            if content and bundle.is_manifest(content):
                yield self._capture(path.removesuffix(bundle.MANIFEST), content, damage, since)

    def _capture(self, folder: str, content: bytes, damage: str, since: float | None) -> Piece:
        name = self._name if set(self._top) == {folder[:-1]} or not folder else self._cite(folder)
        if damage:
            raise bundle.damaged(name, damage)
        manifest = bundle.read_manifest(content, name)
        own = {folder + path for path in (bundle.MANIFEST, *manifest.sha256)}
        root = f"{folder}{bundle.ROOT}/"
        self._roots.pop(root, None)
        for path in [*self._undecided, *self._pieces]:
            if path in own or path.startswith(root):
                self._undecided.pop(path, None)
                self._pieces.pop(path, None)
        return bundle.read_bundle(manifest, lambda path: self._content(folder + path), name, since)

    def _nodes(self, damage: str, since: float | None) -> dict[str, list[Piece]]:
        nodes = {}
        for root in self._roots:
            folder = entry_at(self._top, root)
            if not isinstance(folder, dict):
                continue
            tree, place = CopiedTree(folder), self._cite(root)
            if snapshot := read_copied_node(tree, place, is_cut=bool(damage)):
                name = place.rstrip(":/") or place
                piece = Piece(Input(name=name, format="copy of /sys and /proc"), snapshot)
                nodes[root] = [piece, *self._ring(root + KMSG, boot_time(tree), since)]
        names = [pieces[0].snapshot.hostname for pieces in nodes.values()]
        for (root, pieces), host in zip(nodes.items(), names, strict=True):
            if len(names) > 1 and (host is None or names.count(host) > 1):
                host = root.rstrip("/") or self._name  # Different roots are different hosts.
            nodes[root] = [p._replace(snapshot=replace(p.snapshot, hostname=host)) for p in pieces]
        return nodes

    def _ring(self, path: str, booted: float | None, since: float | None) -> Iterator[Piece]:
        """Read as on a live node, where /proc gives its lines their times."""
        content = self._content(path, _LARGEST_RING + 1)
        if not content or len(content) > _LARGEST_RING:
            return
        ring = parse_ring(content.decode(errors="replace"))
        if not isinstance(ring, Missing):
            self._undecided.pop(path, None)
            name = self._cite(path)
            log = tally_records([(name, ring.records)], booted, since, ring.gap)
            yield Piece(Input(name=name, format="kernel log"), Snapshot(log=log))


def _root_of(path: str, nodes: dict[str, list[Piece]]) -> str | None:
    return max((root for root in nodes if path.startswith(root)), key=len, default=None)


def _in_settings(path: str, nodes: dict[str, list[Piece]]) -> bool:
    """A node's etc holds patterns for faults, such as a health check's, and no faults."""
    root = _root_of(path, nodes)
    return root is not None and path.startswith(f"{root}etc/")


def _host_of(path: str, nodes: dict[str, list[Piece]]) -> str | None:
    root = _root_of(path, nodes)
    return None if root is None else nodes[root][0].snapshot.hostname


def _on_host(pieces: list[Piece], host: str | None) -> list[Piece]:
    return [
        piece._replace(snapshot=replace(piece.snapshot, hostname=piece.snapshot.hostname or host))
        for piece in pieces
    ]
