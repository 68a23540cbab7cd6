"""Reads saved reports and captures, as pdsh, clush, Ansible or a shell loop leave them."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from nodevet.evidence.limits import MIB
from nodevet.evidence.unpack import Unpacked
from nodevet.fleet.documents import Digester, Document
from nodevet.fleet.entries import Origin, entries_of
from nodevet.fleet.records import Entry, Failure, Remark
from nodevet.fleet.transcript import read_transcript
from nodevet.model.errors import InputError

ReadCapture = Callable[[str], list[Document]]  # Judges a capture. Raises InputError.

MAX_FILES = 200_000
_SMALL = 1 * MIB
_OF_A_CAPTURE = {"manifest.json", "snapshot.json"}
_OUR_PAGE = b'<meta name="generator" content="nodevet'
_ENDINGS = re.compile(r"(?:\.(?:jsonl?|txt|log|(?:std)?(?:out|err)|tar|t?gz|xz|bz2|zip))+$", re.I)
_ERROR_STREAM = re.compile(r"(?:^|[/.])(?:std)?err(?:dir|ors?)?(?:/|$)")


def read_saved(paths: Sequence[str], read_capture: ReadCapture) -> Iterator[Entry]:
    """All are listed first, so that a wrong path is refused before anything is read."""
    reader = _Reader(read_capture)
    files = {file: inner for path in paths for file, inner in _files(path)}
    if not files:
        raise InputError(
            f"{', '.join(paths)} holds no file",
            help="save the output of nodevet check --json there, one file for each node",
        )
    for path, inner in files.items():
        for entry in reader.read(path, inner):
            if isinstance(entry, Failure) and _ERROR_STREAM.search(inner or ""):
                entry = replace(entry, aside=True)
            yield entry


def _files(top: str) -> list[tuple[str, str | None]]:
    """Each with its path inside `top`, or None if it is `top`. An unpacked capture is one file."""
    if top != "-" and not os.path.exists(top):
        raise InputError(f"{top} does not exist", help="to check nodes now, name them with -w")
    if top == "-" or not os.path.isdir(top):
        return [(top, None)]
    found: list[str] = []
    closed: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=closed.append):
        if _OF_A_CAPTURE.issubset(names):
            found.append(folder)
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        names += [name for name in folders if os.path.islink(os.path.join(folder, name))]
        found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise InputError(f"{top} holds more than {MAX_FILES:,} files")
    found += [error.filename for error in closed]  # Reading one will give the reason.
    return [(path, path[len(top) :].lstrip("/") or None) for path in sorted(found)]


def _name_from(path: str) -> str:
    """gpu07.json and gpu07/tmp/report.json are both gpu07's."""
    *folders, name = path.rstrip("/").split("/")
    stem = _ENDINGS.sub("", name) or name
    return next((each for each in (stem, *reversed(folders)) if re.search("[0-9]", each)), stem)


class _Reader:
    def __init__(self, read_capture: ReadCapture) -> None:
        self._read_capture = read_capture
        self._digester = Digester()

    def read(self, path: str, inner: str | None) -> Iterator[Entry]:
        source = "stdin" if path == "-" else path
        origin = Origin(source, _name_from(inner or os.path.basename(source.rstrip("/"))))
        try:
            if path == "-":
                yield from self._stream(sys.stdin.buffer if sys.stdin else io.BytesIO(), origin)
            elif os.path.isdir(path):
                if not _OF_A_CAPTURE.issubset(os.listdir(path)):
                    raise InputError("it is a link to a folder; name that folder too")
                yield from entries_of(self._read_capture(path), origin, self._digester)
            elif inner and os.path.exists(path) and not os.path.isfile(path):
                yield origin.failure("it is not a plain file")  # Reading a pipe could block.
            else:
                with open(path, "rb") as stream:
                    yield from self._stream(stream, origin)
        except InputError as error:
            yield origin.failure(str(error).replace(path, "it"))
        except OSError as error:
            yield origin.failure(f"it cannot be read: {error.strerror}")

    def _stream(self, stream: BinaryIO, origin: Origin) -> Iterator[Entry]:
        content = Unpacked(stream)
        head = content.peek(512)
        if head[257:262] == b"ustar" or head.startswith(b"PK\x03\x04"):
            if not os.path.isfile(origin.source):
                raise InputError("a capture cannot be read from a pipe")
            yield from entries_of(self._read_capture(origin.source), origin, self._digester)
        elif _OUR_PAGE in head:
            yield Remark("skipped", "a page that nodevet wrote", origin.source)
        else:
            yield from self._plain(content, origin) or read_transcript(
                content, origin, self._digester
            )
            if content.damage:
                yield origin.failure(content.damage)

    def _plain(self, content: Unpacked, origin: Origin) -> list[Entry]:
        """The usual file is one document and nothing else, which is far quicker to read."""
        if not content.peek(1).startswith(b"{") or len(data := content.peek(_SMALL)) == _SMALL:
            return []
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            entries = list(entries_of([msgspec.json.decode(data)], origin, self._digester))
            return entries or [origin.failure("it is JSON, but not that of nodevet check")]
        return []
