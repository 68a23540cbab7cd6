"""Lays a capture out as a .tar.gz."""

import gzip
import hashlib
import io
import re
import tarfile

import msgspec

from nodevet import __version__
from nodevet.agent.capture.gather import Capture
from nodevet.agent.capture.recording import Files
from nodevet.agent.capture.strings import rewrite
from nodevet.agent.saved import bundle
from nodevet.model.findings import Report
from nodevet.report.as_json import dump, iso_time, report_document
from nodevet.report.inert import for_terminal


def pack(capture: Capture, report: Report, summary: str) -> bytes:
    snapshot = rewrite(capture.snapshot, lambda _, text: text.encode(errors="replace").decode())
    documents = {
        "summary.txt": summary.encode(),
        "report.json": f"{dump(report_document(report))}\n".encode(),
        bundle.SNAPSHOT: _json(snapshot),
        bundle.LOG: _json(capture.log),
        "kernel.log": "".join(map(_as_dmesg, capture.log.lines)).encode(),
    }
    if capture.past:  # Indenting its many numbers would make it several times as large.
        documents[bundle.HISTORY] = msgspec.json.encode(capture.past) + b"\n"
    manifest = bundle.Manifest(
        bundle.FORMAT,
        bundle.VERSION,
        nodevet=__version__,
        time=iso_time(snapshot.time or 0),
        host=snapshot.hostname,
        anonymized=capture.anonymized,
        sha256={name: hashlib.sha256(data).hexdigest() for name, data in documents.items()},
    )
    # The manifest goes first, so that even a cut bundle says what it was.
    members: Files = {bundle.MANIFEST: _json(manifest), **documents}
    members |= {f"{bundle.ROOT}/{path}": capture.files[path] for path in sorted(capture.files)}
    host = re.sub(r"[^\w.-]", "_", manifest.host or "unnamed", flags=re.A)[:64]
    folder = f"nodevet-{host}-{re.sub('[-:]', '', manifest.time)}"
    return _tar_gz({f"{folder}/{path}": each for path, each in members.items()}, snapshot.time or 0)


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, order="deterministic"), indent=1) + b"\n"


def _as_dmesg(line: bundle.LogLine) -> str:
    """A program's line is kept only in the JSON: here it could pass for the kernel's."""
    return f"[{line.uptime_s:12.6f}] {for_terminal(line.text)}\n" if line.from_kernel else ""


def _tar_gz(members: Files, time: float) -> bytes:
    """Neither header names a user, a group or a file."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(filename="", mode="wb", fileobj=packed, compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for path, entry in members.items():
            info = tarfile.TarInfo(path)
            info.mtime = int(time)
            if isinstance(entry, bytes):
                info.size = len(entry)
            elif isinstance(entry, str):
                info.type, info.linkname = tarfile.SYMTYPE, entry
            else:
                info.type, info.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(info, io.BytesIO(entry) if isinstance(entry, bytes) else None)
    return packed.getvalue()
