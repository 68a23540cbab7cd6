"""The process that touches the probed folder, so that a dead mount cannot hang nodevet.

It takes its orders as JSON in its one argument, and prints a JSON object for each event. It forks a
process for each stream, and so imports only the standard library.
"""

import contextlib
import ctypes
import json
import os
import signal
import struct
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from nodevet.agent.probes import storage_files as files
from nodevet.agent.probes import storage_stream as loops
from nodevet.agent.probes.storage_stream import BLOCK, SECTOR, Loop, Stream, WrongData

RANDOM_READ_S = 2.0
RE_READ_S = 0.5
_PROGRESS_S = 5.0
_PR_SET_PDEATHSIG = 1
_TIME = struct.Struct("d")


class _Stop(Exception):
    """Holds the last event."""


def _emit(**event: object) -> None:
    os.write(1, json.dumps(event).encode() + b"\n")


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, OSError):
        return {"event": "error", "errno": error.errno, "text": error.strerror}
    kind = "wrong" if isinstance(error, WrongData) else "error"
    return {"event": kind, "text": str(error) or type(error).__name__}


class _Progress:
    due = 0.0

    def __call__(self, share: float) -> None:
        now = time.monotonic()
        if now > self.due:
            if self.due:
                _emit(event="progress", share=share)
            self.due = now + _PROGRESS_S


def _be_stream(prepare: Callable[[], Loop], gate: int, answer: int) -> NoReturn:
    try:
        loop = prepare()
        os.write(answer, b"\n")
        [until] = _TIME.unpack(os.read(gate, _TIME.size))
        start = time.monotonic()
        moved = loop(until)
        result = {"bytes": moved, "start": start, "end": time.monotonic()}
    except Exception as error:
        result = _failure(error)
    os.write(answer, b"\n" + json.dumps(result).encode())
    os.close(answer)
    os._exit(0)


def _together(
    name: str, streams: Sequence[Stream], prepare: Callable[[Stream], Loop], limit_s: float
) -> list[int]:
    """Runs one pass on all streams from one starting gun. Returns the bytes that each moved."""
    _emit(event="begin", name=name)
    gate, gun = os.pipe()
    leader, answers = os.getpid(), []
    for stream in streams:
        theirs, ours = os.pipe()
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
                # CPU time is shared out by session, so other load now slows a stream less.
                os.setsid()
                os.close(gun)
                if os.getppid() == leader:
                    _be_stream(partial(prepare, stream), gate, ours)
            finally:
                os._exit(1)
        os.close(ours)
        answers.append(os.fdopen(theirs, "rb"))
    for answer in answers:
        answer.readline()
    os.write(gun, _TIME.pack(time.monotonic() + limit_s) * len(streams))
    os.close(gun)
    os.close(gate)
    died: dict[str, Any] = {
        "event": "error",
        "text": "a stream was killed, perhaps for want of memory",
    }
    results = [json.loads(told) if (told := each.read().strip()) else died for each in answers]
    for answer in answers:
        answer.close()
        os.wait()
    if failures := [result for result in results if "event" in result]:
        raise _Stop(max(failures, key=lambda failure: failure["event"] == "wrong"))
    moved = [result["bytes"] for result in results]
    seconds = max(r["end"] for r in results) - min(r["start"] for r in results)
    _emit(event="end", name=name, bytes=sum(moved), seconds=seconds)
    return moved


def _open_folder(path: str, size: int) -> int:
    folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
    filesystem, source = files.filesystem_of(folder)
    room = files.room_in(folder, filesystem)
    if room and size > room[1] and not os.fstatvfs(folder).f_flag & os.ST_RDONLY:
        raise _Stop({"event": "no-room", "bytes": room[0], "usable": room[1]})
    on_one_device = os.major(os.fstat(folder).st_dev) != 0
    _emit(event="folder", text=filesystem, device=source if on_one_device else "")
    return folder


def _streams(descriptors: Sequence[int], blocks: int) -> tuple[list[Stream], int | None]:
    """With their space reserved, and the least size of a direct read if there is O_DIRECT."""
    count = len(descriptors)
    streams = []
    for number, descriptor in enumerate(descriptors):
        share = blocks // count + (number < blocks % count)
        files.reserve(descriptor, share * BLOCK)
        seed = int.from_bytes(os.urandom(7), "big")
        progress = _Progress() if number == 0 else lambda _: None
        streams.append(Stream(descriptor, share, seed, progress))
    least = files.least_direct_size(descriptors[0])
    for descriptor in descriptors:
        files.set_direct(descriptor, least is not None)
    _emit(event="ready", direct=least is not None, bytes=least or SECTOR)
    return streams, least


def _evict(streams: Sequence[Stream], advice: int) -> None:
    for stream in streams:
        files.advise(stream.descriptor, os.POSIX_FADV_DONTNEED)
        files.advise(stream.descriptor, advice)


def _measure(orders: dict[str, Any], held: contextlib.ExitStack) -> None:
    def share_of_time(share: float) -> float:
        """A slow disk gets through less data, and still gives every figure."""
        return float(orders["deadline"] - time.monotonic()) * share

    folder = _open_folder(orders["folder"], orders["blocks"] * BLOCK)
    descriptors = []
    for _ in range(orders["streams"]):
        descriptors.append(files.create_nameless(folder))
        held.callback(_close, descriptors[-1])
    streams, least = _streams(descriptors, orders["blocks"])

    written = _together("checkpoint_write", streams, loops.write, share_of_time(0.25))
    streams = [s._replace(blocks=size // BLOCK) for s, size in zip(streams, written, strict=True)]

    _evict(streams, os.POSIX_FADV_SEQUENTIAL)
    _emit(event="cached", share=files.cached_share(streams[0].descriptor, streams[0].blocks))
    _together("first_read", streams, loops.read, share_of_time(0.3))

    _evict(streams, os.POSIX_FADV_RANDOM)
    small = partial(loops.read_at_random, size=least or SECTOR, repeat=least is not None)
    _together("random_read", streams, small, min(RANDOM_READ_S, share_of_time(0.15)))

    # This pass comes from the disk too, and fills the cache for the last one.
    _evict(streams, os.POSIX_FADV_SEQUENTIAL)
    for stream in streams:
        files.set_direct(stream.descriptor, False)
    compared = _together("compare", streams, loops.compare, share_of_time(0.6))
    streams = [s._replace(blocks=size // BLOCK) for s, size in zip(streams, compared, strict=True)]

    shares = [files.cached_share(stream.descriptor, stream.blocks) for stream in streams]
    known = [share for share in shares if share is not None]
    kept = sum(known) / len(known) if known else None
    _emit(event="kept", share=kept)
    # Going over the start again would flatter a set that the cache cannot hold.
    fits = kept is not None and kept > 0.95
    limit_s = min(RE_READ_S, share_of_time(0.5)) if fits else share_of_time(0.7)
    _together("re_read", streams, partial(loops.read, repeat=fits), limit_s)


def _keep(orders: dict[str, Any], held: contextlib.ExitStack) -> None:
    """Fills one named file for another program, and removes it when told to end."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder, name = _open_folder(orders["folder"], orders["blocks"] * BLOCK), files.fresh_name()
    with files.signals_held():
        descriptor = files.create(folder, name)
        held.callback(_close, descriptor)
        held.callback(_remove, folder, name)
    streams, _ = _streams([descriptor], orders["blocks"])
    _together("fill", streams, loops.write, float("inf"))
    _emit(event="file", text=name)
    while True:
        signal.pause()


def _close(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # NFS repeats a write's error here.
        os.close(descriptor)


def _remove(folder: int, name: str) -> None:
    with files.signals_held(), contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def main() -> None:
    orders = json.loads(sys.argv[1])
    last: dict[str, Any] = {"event": "done"}
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        # The files go first: our output may lie on the disk that they have filled.
        with contextlib.ExitStack() as held:
            (_keep if orders["keep"] else _measure)(orders, held)
    except _Stop as stop:
        last = stop.args[0]
    except OSError as error:
        last = _failure(error)
    _emit(**last)
