"""Reads saved text in-process, and writes the lines that the tests share."""

import io

from nodevet.evidence.merge import merge
from nodevet.evidence.stream import read_stream
from nodevet.model.events import KernelLog, Kind

LOST = "NVRM: Xid (PCI:0000:3b:00): 79, pid=4021, name=python3, GPU has fallen off the bus."
HALT = "NVRM: Xid (PCI:0000:3b:00): 62, 00012c3f 00000000 00000000"
APP = "NVRM: Xid (PCI:0000:5e:00): 31, pid=977, name=trainer, Ch 00000008"
LOAD = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.90.07"
BOOT = "Linux version 6.8.0-45-generic (builder@build) #45 SMP"
QUIET = "eno1: renamed from eth0"


def as_bytes(content):
    if isinstance(content, list):
        content = "".join(f"{line}\n" for line in content)
    return content.encode() if isinstance(content, str) else content


def read(*files, since=None):
    """The snapshots of some files, each given as bytes, text or a list of lines."""
    return merge(
        piece
        for n, content in enumerate(files)
        for piece in read_stream(io.BytesIO(as_bytes(content)), f"f{n}", since)
    )


def read_one(*files, since=None):
    [snapshot] = read(*files, since=since)
    return snapshot


def xids(snapshot):
    events = snapshot.log.events if isinstance(snapshot.log, KernelLog) else ()
    return [event for event in events if event.kind is Kind.XID]


def codes(snapshot):
    return [event.code for event in xids(snapshot)]


def standing(snapshot):
    """The codes that no reboot has followed."""
    return [event.code for event in xids(snapshot) if event.last.boot == snapshot.log.boot]


def unread(snapshot):
    return [each.incomplete for each in snapshot.inputs if each.format is None]


def syslog(stamp, text, uptime=None, host="gpu017"):
    return f"{stamp} {host} kernel: {text if uptime is None else dmesg(uptime, text)}"


def dmesg(uptime, text):
    return f"[{uptime:12.6f}] {text}"
