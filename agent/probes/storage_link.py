"""Starts the storage worker, follows its events, and puts its failures into words."""

import errno
import json
import os
import sys
from collections.abc import Iterator
from typing import Literal

import msgspec

import nodevet
from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import Child
from nodevet.model.errors import InputError
from nodevet.model.reading import Missing, Why, value_or
from nodevet.model.snapshot import Snapshot

ANSWER_S = 20.0  # Enough for an automounter, or for a disk to spin up.
# Without site packages each stream is a few megabytes, and nothing is imported from the
# current folder, which may be the dead mount.
_BOOT = (
    "import sys; sys.path.append(sys.argv.pop()); "
    "from nodevet.agent.probes.storage_worker import main; main()"
)
_SMALLER = "give a smaller --size, or another folder"
_WRITABLE = "name a folder that you may write to, on the filesystem that jobs use"
_REFUSALS = {
    errno.ENOENT: ("does not exist", _WRITABLE),
    errno.ENOTDIR: ("is not a directory", _WRITABLE),
    errno.ELOOP: ("is a loop of symbolic links", _WRITABLE),
    errno.ENAMETOOLONG: ("is too long a name", _WRITABLE),
    errno.EACCES: ("may not be written by this user", _WRITABLE),
    errno.EPERM: ("may not be written by this user", _WRITABLE),
    errno.EOPNOTSUPP: ("cannot hold ordinary files", _WRITABLE),
    errno.EROFS: ("is on a read-only filesystem", _WRITABLE),
    errno.ENOSPC: ("has no space left for the probe's files", _SMALLER),
    errno.EDQUOT: ("has too little of your quota left for the probe's files", _SMALLER),
    errno.EFBIG: ("takes no file that large (see ulimit -f)", _SMALLER),
}


class Event(msgspec.Struct, frozen=True):
    """One line of the worker's. Which fields it fills depends on the event."""

    event: Literal[
        "folder", "ready", "begin", "progress", "end", "cached", "kept", "file",
        "done", "no-room", "wrong", "error", "silent",
    ]  # fmt: skip
    name: str = ""
    text: str = ""
    bytes: int = 0
    usable: int = 0
    seconds: float = 0
    share: float | None = None
    direct: bool = False
    errno: int | None = None
    device: str = ""  # The block device under the folder, if there is just one.


def amount(size: float) -> str:
    """In the binary units that --size takes."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{round(size / (1 << power), 1):g} {unit}"
    return f"{size:.0f} bytes"


def shown_path(folder: str) -> str:
    """Absolute, and fit for JSON. Nothing here may touch the folder itself."""
    try:
        path = os.path.join(os.getcwd(), folder) if ".." in folder else os.path.abspath(folder)
    except OSError:
        path = folder
    return os.fsencode(path).decode(errors="backslashreplace")


def drives_under(snapshot: Snapshot, device: str) -> list[str]:
    """Their PCI addresses. Empty unless all that is under the block device is NVMe on PCIe."""
    mounts = (mount for mount in value_or(snapshot.mounts, ()) if mount.device == device)
    names = next((value_or(mount.drives, ()) for mount in mounts), ())
    known = {drive.name: value_or(drive.pci, "") for drive in value_or(snapshot.nvme, ())}
    addresses = [known.get(name, "") for name in names]
    return addresses if all(addresses) else []


def start_worker(bench: Bench, folder: str, blocks: int, streams: int, keep: bool = False) -> Child:
    orders = {
        "folder": folder,
        "blocks": blocks,
        "streams": streams,
        "keep": keep,
        "deadline": bench.deadline,
    }
    packages = os.path.dirname(nodevet.__path__[0])
    return bench.start([sys.executable, "-I", "-S", "-c", _BOOT, json.dumps(orders), packages])


def events_of(worker: Child, limit_s: float | None = None) -> Iterator[Event]:
    """If the worker is stuck or dead, the last is `silent`, with its last words if it died."""
    decode = msgspec.json.Decoder(Event).decode
    if (first := next(worker.lines(ANSWER_S), None)) is not None:
        yield decode(first)
        yield from map(decode, worker.lines(limit_s))
    output = worker.finish(0)
    if output.code is None:
        failed = output.trouble is not None and output.trouble.why is not Why.TIMED_OUT
        yield Event("silent", text=output.trouble.detail if failed and output.trouble else "")
    else:
        words = output.last_words if output.stderr else f"exit code {output.code}"
        yield Event("silent", text=words)


def refusal(event: Event, path: str, size: int) -> InputError | None:
    """What the operator must change. None of it is a fault of the node's."""
    if event.event == "no-room":
        return InputError(
            f"{path} has too little free space: {amount(event.bytes)}, of which the probe may "
            f"take {amount(event.usable)}, and it needs {amount(size)}",
            help=_SMALLER,
        )
    if event.event == "error" and event.errno in _REFUSALS:
        problem, remedy = _REFUSALS[event.errno]
        return InputError(f"{path} {problem}", help=remedy)
    return None


def trouble_of(event: Event, path: str, size: int, doing: str) -> Missing:
    if refused := refusal(event, path, size):
        return Missing(Why.FAILED, str(refused), refused.help)
    if event.event != "silent":
        return Missing(Why.FAILED, f"{doing} failed in {path}: {event.text}")
    if event.text:
        return Missing(Why.CRASHED, f"the probe's worker ended during {doing}: {event.text}")
    remedy = "see whether its mount is alive; raise --timeout if it is only slow"
    return Missing(Why.TIMED_OUT, f"{path} did not finish {doing} in time", remedy)
