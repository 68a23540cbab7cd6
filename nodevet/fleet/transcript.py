"""Reads text that holds reports among other things, from one node or from many."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.evidence.decode import Block, read_blocks
from nodevet.evidence.labels import Labels, expand
from nodevet.evidence.unpack import Unpacked
from nodevet.fleet.documents import Digester, Document
from nodevet.fleet.entries import DAMAGED, EMPTY, TIMEOUT, Origin, entries_of
from nodevet.fleet.names import shape_of
from nodevet.fleet.output import Output
from nodevet.fleet.records import Entry

# A word before a colon is taken for a node once one of these has followed it.
_MARKS = (
    *("{", '"schema"', "nodevet"),
    *("ssh: ", "Permanently added", "Permission denied", "Host key", "Connection "),
)
_ENDED = rf"(?:\S+ )?exited with exit code \d+|{TIMEOUT}"
_NODES = r"([\w.,\[\]-]+)(?: \(\d+\))?"
# What the tool itself says of a node. dshbak takes the tool's name off.
_STATUS = re.compile(rf"^(?:pdsh@\S+ {_NODES}: (.*)|(?:clush: )?{_NODES}: ({_ENDED}).*)", re.M)


class _QuickLabels:
    """Once Labels has found a node's name before a line, lines like it need no second look."""

    def __init__(self) -> None:
        self._labels = Labels(_MARKS)
        self._shapes: set[str] = set()

    def split(self, block: Block) -> Iterator[tuple[str | None, str]]:
        if self._shapes:
            rest: list[str] = []
            lines_of: dict[str, list[str]] = {}
            for line in block.text.split("\n")[:-1]:
                name, colon, said = line.partition(": ")
                if (own := lines_of.get(name)) is None:
                    own = lines_of[name] = [] if shape_of(name) in self._shapes else rest
                if own is rest or not colon:
                    rest.append(line)
                else:
                    own.append(said)
            for name, own in lines_of.items():
                if own and own is not rest:
                    yield name, "\n".join(own) + "\n"
            block = block._replace(text="\n".join([*rest, ""]), numbers=range(len(rest)))
        for part in self._labels.split(block) if block.text else ():
            if part.host and not part.by_prompt and f"{part.host}: {{" in block.text:
                self._shapes.add(shape_of(part.host))
            yield None if part.by_prompt else part.host, part.text


def read_transcript(content: Unpacked, origin: Origin, digester: Digester) -> Iterator[Entry]:
    labels, blank = _QuickLabels(), True
    outputs: dict[str | None, Output] = {}
    statuses: dict[str, str] = {}
    answered: set[str | None] = set()

    def entries(hosts: str | None, documents: list[Document]) -> Iterator[Entry]:
        for label in expand(hosts) if hosts else (None,):
            for entry in entries_of(documents, origin._replace(label=label), digester):
                answered.add(label)
                yield entry

    for block in read_blocks(content):
        blank &= block.text.isspace()
        text = _without_statuses(block.text, statuses)
        for hosts, lines in labels.split(block._replace(text=text, close=True)):
            if documents := list(outputs.setdefault(hosts, Output()).feed(lines)):
                yield from entries(hosts, documents)
    for hosts, output in outputs.items():
        yield from entries(hosts, list(output.finish()))
    heard = {name: output for hosts, output in outputs.items() if hosts for name in expand(hosts)}
    for label in {**heard, **statuses}:
        output, own = heard.get(label) or Output(), origin._replace(label=label)
        status = statuses.get(label, "")
        if output.damaged:
            yield own.failure(DAMAGED)
        elif label not in answered:
            said = status if TIMEOUT in status else output.last_words or status
            # With no report in it at all, this is the tool's error stream.
            yield replace(own.silence(said, "it printed nothing"), aside=not answered)
    rest = outputs.get(None) or Output()
    if rest.damaged:
        yield origin.failure(DAMAGED)
    elif not (answered or heard or statuses or content.damage):
        yield origin.silence(rest.last_words, EMPTY if blank else "it holds no report")


def _without_statuses(text: str, statuses: dict[str, str]) -> str:
    if not any(sign in text for sign in ("pdsh@", "exited with", TIMEOUT)):
        return text
    for match in _STATUS.finditer(text):
        for node in expand(match[1] or match[3]):
            statuses.setdefault(node, match[2] or match[4] or "")
    return _STATUS.sub("", text)
