"""Builds small archives in memory."""

import io
import tarfile
import zipfile

from nodevet.agent.saved.inputs import read_inputs
from nodevet.model.reading import Missing

QUIET = b"[    1.000000] usb 1-1: new high-speed USB device number 2\n"


def xid_log(code):
    return QUIET + f"[  100.000000] NVRM: Xid (PCI:0000:3b:00): {code}, pid=1, name=a\n".encode()


def tar_of(members, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                archive.addfile(info)
    return packed.getvalue()


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def read(tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    return read_inputs([str(tmp_path / "input")], None)


def codes(pieces):
    logs = (piece.snapshot.log for piece in pieces if not isinstance(piece.snapshot.log, Missing))
    return sorted(event.code for log in logs for event in log.events if event.code)
