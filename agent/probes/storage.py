"""The storage probe: what a folder gives to a training job."""

import errno
from collections.abc import Iterator

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.storage_link import (
    Event,
    amount,
    drives_under,
    events_of,
    refusal,
    shown_path,
    start_worker,
    trouble_of,
)
from nodevet.agent.probes.storage_notes import Seen, notes_on
from nodevet.agent.probes.storage_stream import BLOCK
from nodevet.model.probes import Measurement, Mishap, ProbeError, ProbeRun, Unit
from nodevet.model.reading import Missing, value_or

_DOING = {
    "checkpoint_write": "the checkpoint write",
    "first_read": "the first read",
    "random_read": "the random reads",
    "compare": "the comparison of every byte",
    "re_read": "the re-read",
}
_FIGURES = ("first_read", "re_read", "random_read", "checkpoint_write")
_DRIVE_ERRORS = (errno.EIO, errno.ENODATA, errno.EILSEQ, errno.EUCLEAN, errno.EBADMSG)


def probe_storage(
    bench: Bench,
    folder: str,
    size: int = 1 << 30,
    streams: int = 8,
    need_read: float | None = None,
    need_write: float | None = None,
    refuse: bool = False,
) -> Iterator[ProbeRun]:
    """With `refuse`, a folder that cannot be used is an InputError, and not a run's trouble."""
    blocks = max(1, size // BLOCK)
    seen = Seen(shown_path(folder), blocks * BLOCK, min(streams, blocks))
    needs = {"need_read": need_read, "need_write": need_write}
    facts = {name: repr(rate) for name, rate in needs.items() if rate}
    doing, last = "opening the files", Event("silent")
    try:
        with start_worker(bench, folder, blocks, seen.streams) as worker:
            for last in events_of(worker):
                if last.event == "begin":
                    doing = _DOING[last.name]
                    bench.progress(f"{seen.path}: {doing}")
                elif last.event == "progress":
                    bench.progress(f"{seen.path}: {doing}, {last.share or 0:.0%}")
                elif not _take_in(seen, last):
                    break
    except KeyboardInterrupt:
        if seen.passes:
            yield _run(bench, seen, facts)
        raise
    if refuse and seen.direct is None and (refused := refusal(last, seen.path, seen.size)):
        raise refused
    if last.event == "done":
        yield _run(bench, seen, facts)
    elif error := _error(seen, last, doing):
        yield _run(bench, seen, facts, error=error)
    else:
        yield _run(bench, seen, facts, trouble=trouble_of(last, seen.path, seen.size, doing))


def _take_in(seen: Seen, event: Event) -> bool:
    """False for an event that ends the run."""
    match event.event:
        case "folder":
            seen.filesystem, seen.device = event.text, event.device
        case "ready":
            seen.direct, seen.small_read = event.direct, event.bytes
        case "cached":
            seen.cached = event.share
        case "kept":
            seen.kept = event.share
        case "end":
            seen.passes[event.name] = event
        case _:
            return False
    return True


def _error(seen: Seen, last: Event, doing: str) -> ProbeError | None:
    if last.event == "wrong":
        kind, summary = Mishap.WRONG_DATA, "gave back other data than was written"
        advice = (
            "keep jobs off this storage; have its drives, their path and the host's memory tested"
        )
    elif last.event == "error" and last.errno in _DRIVE_ERRORS and seen.device:
        # On a shared filesystem the server may be why, so that only warns.
        kind, summary = Mishap.DEVICE, f"gave an I/O error in {doing}"
        advice = (
            "keep jobs off this storage; see the kernel log for the drive, and have it serviced"
        )
    elif last.event == "error" and last.errno and not refusal(last, seen.path, seen.size):
        kind, summary = Mishap.OTHER, f"{doing} failed"
        advice = "see the kernel log, and whether other nodes can use this filesystem"
    else:
        return None
    return ProbeError(kind=kind, summary=summary, seen=last.text, device=seen.path, advice=advice)


def _run(
    bench: Bench,
    seen: Seen,
    facts: dict[str, str],
    error: ProbeError | None = None,
    trouble: Missing | None = None,
) -> ProbeRun:
    drives = drives_under(bench.snapshot, seen.device)
    facts = {
        **facts,
        "filesystem": seen.filesystem,
        "drives": " ".join(drives),
        "served_by_cache": seen.served_by_cache,
    }
    gpus = len(value_or(bench.snapshot.gpus, ()))
    spoilt = error is not None and error.kind is Mishap.WRONG_DATA
    return ProbeRun(
        probe="storage",
        tool="probe storage",
        source=seen.path,
        measurements=tuple(_measurements(seen)),
        errors=(error,) if error else (),
        verified="compare" in seen.passes or spoilt,
        facts={name: fact for name, fact in facts.items() if fact},
        notes=tuple(notes_on(seen, gpus, bench.snapshot.host.virtual is True)),
        trouble=trouble,
    )


def _measurements(seen: Seen) -> Iterator[Measurement]:
    for name in _FIGURES:
        if (rate := seen.rate(name)) is None:
            continue
        small, written = name == "random_read", seen.passes["checkpoint_write"].bytes
        setup = {
            "size": amount(written),
            "streams": str(seen.streams),
            "block": amount(seen.small_read if small else BLOCK),
            "io": "direct" if seen.direct and name != "re_read" else "buffered",
        }
        yield Measurement(
            name=name,
            value=rate / seen.small_read if small else rate,
            unit=Unit.PER_S if small else Unit.BYTES_PER_S,
            device=seen.path,
            setup=setup,
        )
