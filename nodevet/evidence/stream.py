"""Reads one saved file, whatever it holds."""

import re
from typing import BinaryIO

from msgspec.structs import replace

from nodevet.evidence.bug_report import BugReport
from nodevet.evidence.command_output import MARKS, CommandOutput
from nodevet.evidence.decode import NotText, read_blocks
from nodevet.evidence.kernel_lines import KEYWORDS
from nodevet.evidence.labels import Labels, expand, too_many_hosts
from nodevet.evidence.limits import MAX_HOSTS, MAX_PIECES, OverLimit
from nodevet.evidence.logs.reader import LogReader
from nodevet.evidence.pieces import Piece
from nodevet.evidence.unpack import Unpacked
from nodevet.model.snapshot import Input, Snapshot

_SMALL = 16 << 10
_NOT_PLAIN = bytes(set(range(256)) - {*range(32, 127), *b"\t\n"})
_WORDS = (*MARKS, *KEYWORDS, "kernel", "nvidia", "NVIDIA", "MESSAGE", "&", "**", "\\")
_STAMP = re.compile(r"\d(?::\d\d|\.\d{6}|,\d+,\d)")


def is_barren(content: Unpacked) -> bool:
    """A quick no, for the thousands of small settings files that a system's archive has."""
    data = content.peek(_SMALL)
    if len(data) == _SMALL or content.damage or data.translate(None, _NOT_PLAIN) != data:
        return False
    text = data.decode()
    return not (_STAMP.search(text) or any(map(text.__contains__, _WORDS)))


def read_stream(stream: BinaryIO, name: str, since: float | None) -> list[Piece]:
    """Never empty: what was not recognised, or was refused, is a piece with no format."""
    labels, report = Labels(MARKS), BugReport()
    logs, output = LogReader(name, since), CommandOutput(name)
    labelled: dict[str | None, None] = {}
    damage = refusal = ""
    try:
        content = stream if isinstance(stream, Unpacked) else Unpacked(stream)
        for whole in read_blocks(content):
            for block, may_be_log in report.split(whole):
                for part in [block] if block.section else labels.split(block):
                    if not part.by_prompt:
                        labelled[part.host] = None
                    if may_be_log:
                        logs.read(part)
                    output.keep(part)
        damage = content.damage
    except NotText as error:
        return [_unread(name, str(error))]
    except OverLimit as error:
        refusal = f"refused: {error}"
    try:
        pieces = [*logs.pieces(report.is_cut_in_dmesg), *output.pieces()]
        pieces[:0] = report.pieces(name, {piece.snapshot.hostname for piece in pieces})
        silent = labelled.keys() - {None, *(piece.snapshot.hostname for piece in pieces)}
        pieces += [
            _unread(name, f"nothing that {host} gave was recognised", host)
            for host in labelled
            if host in silent
        ]
        pieces = _for_each_host(pieces)
    except OverLimit as error:
        return [_unread(name, refusal or f"refused: {error}")]
    if refusal or not pieces:
        return [*pieces, _unread(name, refusal or damage)]
    if damage:
        return [p._replace(input=replace(p.input, incomplete=damage)) for p in pieces]
    return pieces


def _unread(name: str, reason: str, host: str | None = None) -> Piece:
    return Piece(Input(name=name, format=None, incomplete=reason), Snapshot(hostname=host))


def _for_each_host(pieces: list[Piece]) -> list[Piece]:
    """clush -b prints once what several hosts said alike."""
    names: dict[str, list[str]] = {}
    hosts: set[str] = set()
    outputs = 0
    for nodeset in filter(None, (piece.snapshot.hostname for piece in pieces)):
        if nodeset not in names:
            names[nodeset] = expand(nodeset)
            hosts.update(names[nodeset])
        if len(hosts) > MAX_HOSTS:
            raise too_many_hosts()
        if (outputs := outputs + len(names[nodeset])) > MAX_PIECES:
            raise OverLimit(f"its hosts gave more than {MAX_PIECES:,} outputs in all")
    return [
        Piece(piece.input, replace(piece.snapshot, hostname=name))
        for piece in pieces
        for name in names.get(piece.snapshot.hostname or "", [piece.snapshot.hostname])
    ]
