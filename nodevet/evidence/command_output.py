"""Sets aside the text that may be a program's output, and hands it to the formats."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.evidence import ipmi, probes, state, wiring
from nodevet.evidence.decode import Block
from nodevet.evidence.limits import MAX_COMMAND_OUTPUT, MIB, OverLimit, in_mib
from nodevet.evidence.logs.wrappers import is_log_line
from nodevet.evidence.pieces import Format, Line, Piece, Text

FORMATS: tuple[Format, ...] = (*state.FORMATS, *wiring.FORMATS, *ipmi.FORMATS, *probes.FORMATS)
MARKS = tuple(dict.fromkeys(mark for each in FORMATS for mark in each.marks))
_REACH = 4 * MIB  # How far a program's output may go on after the last of its marks.


class CommandOutput:
    def __init__(self, name: str) -> None:
        self._name = name
        self._kept: dict[str | None, list[Block]] = {}
        self._previous: dict[str | None, Block] = {}  # Output may begin before its first mark.
        self._reach: dict[str | None, int] = {}
        self._size = 0

    def keep(self, block: Block) -> None:
        host = block.host
        previous = self._previous.pop(host, None)
        if _has_mark(_unlike_a_log(block)) and _has_mark((block := _without_log(block)).text):
            self._reach[host] = _REACH
            blocks = [block] if previous is None else [_without_log(previous), block]
        elif self._reach.get(host, 0) > 0 and not block.section:
            self._reach[host] -= len(block.text)
            blocks = [_without_log(block)]
        elif self._continues_section(block):
            blocks = [_without_log(block)]
        else:
            self._previous[host] = block
            return
        self._kept.setdefault(host, []).extend(blocks)
        self._size += sum(len(each.text) for each in blocks)
        if self._size > MAX_COMMAND_OUTPUT:
            self._kept.clear()
            raise OverLimit(f"it has more than {in_mib(MAX_COMMAND_OUTPUT)} of command output")

    def _continues_section(self, block: Block) -> bool:
        kept = self._kept.get(block.host)
        return bool(block.section and kept and kept[-1].section == block.section)

    def pieces(self) -> Iterator[Piece]:
        for host, blocks in self._kept.items():
            lines = [Line(*line) for block in blocks for line in block.lines()]
            if lines and not blocks[-1].unfinished:
                lines.append(Line(lines[-1].number + 1, ""))
            text = Text(self._name, lines)
            for each in FORMATS:
                if any(mark in block.text for block in blocks for mark in each.marks):
                    for piece in each.read(text):
                        hostname = host or piece.snapshot.hostname
                        yield Piece(piece.input, replace(piece.snapshot, hostname=hostname))


def _has_mark(text: str) -> bool:
    return bool(text) and any(mark in text for mark in MARKS)


def _unlike_a_log(block: Block) -> str:
    """Spares a large log the search for every mark: most of its lines begin as its first does."""
    text = block.text
    if block.close or not is_log_line(text[: text.find("\n")]):
        return text
    start = r"\d+[,-]\d" if text[0].isdigit() else re.escape(text[: 1 if text[0] in "[<{" else 4])
    return "\n".join(re.findall(rf"\n(?!{start})(.+)", text))


def _without_log(block: Block) -> Block:
    """What some service once logged of nvidia-smi's output is not the node's state."""
    lines = [(number, line) for number, line in block.lines() if not is_log_line(line)]
    text = "".join(f"{line}\n" for _, line in lines)
    numbers = [number for number, _ in lines]
    unfinished = block.unfinished and numbers[-1:] == list(block.numbers[-1:])
    return block._replace(text=text, numbers=numbers, unfinished=unfinished)
