"""Turns bytes into blocks of plain lines, however they were saved or pasted."""

import codecs
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodevet.evidence.limits import MAX_LINE, MIB, OverLimit, in_mib
from nodevet.evidence.unpack import Unpacked
from nodevet.model.errors import InputError

BLOCK_BYTES = 96 << 10  # Small enough for the processor's cache, and for malloc not to map it.
CLOSE_READING = 1 * MIB  # Up to here every line is looked at; after it, those with a keyword.

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = {
    b"LPKSHHRH": "it is a binary journal; give the output of journalctl --file instead",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd; pipe it through zstdcat",
    b"\x04\x22\x4d\x18": "it is packed with lz4; pipe it through lz4cat",
    b"%PDF-": "it is a PDF; give the text instead",
}
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
# Bytes that are not UTF-8 are read as Windows reads them, which includes Latin-1.
_STRAY_BYTES = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)
}
_TYPOGRAPHY = {
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000], " "),
    **dict.fromkeys([0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF], ""),
    **dict.fromkeys([0x2010, 0x2011, 0x2013, 0x2212], "-"),
    **dict.fromkeys([0x2018, 0x2019], "'"),
    **dict.fromkeys([0x201C, 0x201D], '"'),
    0x241B: "\x1b",
}
_TYPOGRAPHIC = re.compile(f"[{''.join(map(chr, _TYPOGRAPHY))}]")
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()].|.)?")
_SHOWN_COLOURS = re.compile(r"(?:\^\[|#033)\[[0-9;]*[mK]")
_QUOTES = re.compile(r"^ {0,3}(?:> ?)+", re.M)
_FENCES = re.compile(r"^ {0,8}(?:```+|~~~+)(?:[\w-]* *$)?|(?<!`)```+ *$", re.M)
_BOLD = re.compile(r"(?<!\*)\*\*(?=[^\s*])([^*\n]{1,300})\*\*(?!\*)")
_BACKSLASHES = re.compile(r"(?<!\\)\\(?=[()\[\]_])")
_MARKUP = (
    (("^[", "#033"), _SHOWN_COLOURS, ""),
    ((">",), _QUOTES, ""),
    (("```", "~~~"), _FENCES, ""),
    (("**",), _BOLD, r"\1"),
    (("\\",), _BACKSLASHES, ""),
)


class Block(NamedTuple):
    """Whole lines, each with its newline, that belong together."""

    text: str
    numbers: Sequence[int]  # Of each line, in the file as the user has it.
    close: bool  # Whether it is to be read line by line.
    unfinished: bool = False  # The input ends here, and had no newline at its end.
    host: str | None = None
    by_prompt: bool = False  # The host is only where the command was typed.
    section: str = ""  # The heading that it stands under in a bug report.

    def lines(self) -> Iterator[tuple[int, str]]:
        return zip(self.numbers, self.text.split("\n"), strict=False)


class NotText(InputError):
    """The input is binary."""


def read_blocks(stream: Unpacked) -> Iterator[Block]:
    number, seen = 1, 0
    for text in _whole_lines(stream):
        close = seen < CLOSE_READING
        seen += len(text)
        if unfinished := not text.endswith("\n"):
            text += "\n"
        count = count_lines(text)
        yield Block(_tidy(text, close), range(number, number + count), close, unfinished)
        number += count


def count_lines(text: str | bytes) -> int:
    """Three times as fast as count(), which does not use memchr."""
    rest = text.replace("\n", "") if isinstance(text, str) else text.replace(b"\n", b"")
    return len(text) - len(rest)


def _whole_lines(stream: Unpacked) -> Iterator[str]:
    rest = ""
    for chunk in _decoded(stream):
        # After a crash, a log has a run of zero bytes where its last lines should be.
        text = rest + (chunk.replace("\0", "") if "\0" in chunk else chunk)
        held = ""
        if "\r" in text:
            ended = text.rstrip("\r")  # Its line feed may be in the next chunk.
            text, held = _unix_newlines(ended), text[len(ended) :]
        if len(held) > MAX_LINE or (len(text) > MAX_LINE and text.find("\n", 0, MAX_LINE + 1) < 0):
            raise OverLimit(f"it has a line longer than {in_mib(MAX_LINE)}")
        end = text.rfind("\n") + 1
        rest = text[end:] + held
        if end:
            yield text[:end]
    if rest:
        yield rest.replace("\r", "\n")


def _unix_newlines(text: str) -> str:
    if "\x1b" in text:  # Shells write a return after an escape code, with no new line.
        text = text.replace("\x1b[?2004l\r", "")
    # A terminal behind ssh ends each line with two returns.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(stream: Unpacked) -> Iterator[str]:
    encoding = _encoding(stream.peek(4096))
    if encoding != "utf-8":
        wide = codecs.getincrementaldecoder(encoding)("replace")
        while data := stream.read(BLOCK_BYTES):
            yield wide.decode(data)
        return
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    while data := stream.read(BLOCK_BYTES):
        yield _mend(decoder.decode(data))
    yield _mend(decoder.decode(b"", final=True))


def _mend(text: str) -> str:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.translate(_STRAY_BYTES)
    return text


def _encoding(head: bytes) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    for magic, reason in _BINARY.items():
        if head.startswith(magic):
            raise NotText(reason)
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(head) - len(head.translate(None, _CONTROLS)) > max(len(head) / 25, 4):
        raise NotText("it is not text")
    return "utf-8"


def _tidy(text: str, close: bool) -> str:
    if not text.isascii():
        text = _TYPOGRAPHIC.sub(lambda found: _TYPOGRAPHY[ord(found[0])], text)
        text = unicodedata.normalize("NFC", text) if close else text
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    if close or text.startswith(">"):
        text = _without_html(text) if "&" in text else text
        for signs, markup, plain in _MARKUP:
            if any(sign in text for sign in signs):
                text = markup.sub(plain, text)
    return text


def _without_html(text: str) -> str:
    """As mail and ticket systems leave it. XML has no &nbsp;, and must keep its own escapes."""
    if "&nbsp;" in text or "<" not in text:
        for entity, plain in (("&nbsp;", " "), ("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'")):
            text = text.replace(entity, plain)
    return text
