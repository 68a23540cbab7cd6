"""Xid lines that a paste has folded, cut or run together."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from nodevet.evidence.decode import Block
from nodevet.evidence.kernel_lines import recognise
from nodevet.evidence.logs.wrappers import Entry, Writer, unwrap

XID = "NVRM: Xid"
_XID_START = re.compile(r"NVRM: Xid(?: \(| ?$)|SXid(?: \(| ?$)")
_ANY_CODE = re.compile(r"Xid +\([^)]{0,80}\): +[0-9]")
_WHOLE_XID = re.compile(r"Xid +\([^)]{0,80}\): +[0-9]+,")
# 7 may be what is left of 79, and 14 of 149.
_CUT_CODE = re.compile(r"(?:NVRM: Xid \(.{0,80}\): 1?[0-9]|SXid \(.{0,80}\): [0-9]{1,4})$")


def unfolded(entry: Entry, block: Block, number: int) -> Entry | None:
    """Joins a line that was folded before the end of its code. None if the rest is lost."""
    text = entry.text.rstrip()
    if entry.writer is not Writer.KERNEL or not _XID_START.search(text) or _has_code(text):
        return entry
    at = bisect_right(block.numbers, number)
    following = _lines(block.text)[at]
    if not _XID_START.search(following) and unwrap(following).writer is Writer.UNKNOWN:
        for joined in (text + following, f"{text} {following}"):
            if _WHOLE_XID.search(joined):
                return replace(entry, text=joined)
    at_the_cut = block.unfinished and at == len(block.numbers)
    return entry if _ANY_CODE.search(text) and not at_the_cut else None


@lru_cache(maxsize=1)
def _lines(text: str) -> list[str]:
    return text.split("\n")


def each_xid(entry: Entry) -> Iterable[Entry]:
    """A paste that lost its newlines, or a JSON string, has several. The same one counts once."""
    before, *rests = entry.text.split(XID)
    if len(rests) == 1 and not recognise(before):
        return [entry]
    texts = [before, *(XID + rest for rest in rests)]
    distinct: dict[object, Entry] = {}
    for text in texts:
        distinct.setdefault(recognise(text), replace(entry, text=text))
    return distinct.values()


def _has_code(text: str) -> bool:
    return bool(_ANY_CODE.search(text)) and not _CUT_CODE.search(text)
