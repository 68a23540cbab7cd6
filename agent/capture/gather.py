"""Reads the live node as a check does, and keeps the raw material too."""

import contextlib
import re
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from nodevet.agent.capture.mount_names import without_needless_names
from nodevet.agent.capture.recording import Files, Recorded, RecordingTree
from nodevet.agent.capture.wear import Wear, read_wear
from nodevet.agent.collectors.kernel_log import BootLog, read_records, tally_records
from nodevet.agent.collectors.live import JOURNAL_SHARE, live_plans, live_snapshot
from nodevet.agent.collectors.rdma import ADAPTERS
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import Tree
from nodevet.agent.collectors.workers import Plan, Result, run_workers
from nodevet.agent.saved.bundle import CapturedLog, LogLine
from nodevet.agent.store.export import SavedHistory, export_history
from nodevet.evidence.kernel_lines import recognise
from nodevet.evidence.kmsg import Record
from nodevet.model.errors import InputError
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings

DRIVER_GPUS = "proc/driver/nvidia/gpus"
_LOG = ("log", "")
_EXTRA = "extra"
_PAST = (_EXTRA, "history")
_WEAR = (_EXTRA, "wear")
_EXTRA_FILES = (
    "proc/meminfo",
    "sys/class/dmi/id/board_name",
    "sys/class/dmi/id/board_serial",
    "sys/class/dmi/id/chassis_serial",
)
# These drivers' other lines give a fault its context. A mere mention of them does not.
_DRIVER_LINE = re.compile(
    r"NVRM: |nvidia-nvswitch|mlx5_core [0-9a-f]{4}|nvme nvme[0-9]|EDAC "
    r"|\S+ [0-9a-f:.]{12,16}: +AER: |(?:mce: |\{[0-9]+\})?\[Hardware Error\]"
)


class Capture(NamedTuple):
    snapshot: Snapshot
    log: CapturedLog
    files: Files
    past: SavedHistory | None = None
    unread_past: str = ""  # Why a database gave nothing.
    anonymized: bool = False
    wear: tuple[Wear, ...] = ()


def gather(
    root: str, database: str | None, settings: Settings, timeout_s: float, started: float
) -> Capture:
    """`started` is the monotonic time from which the timeout counts."""
    tree, now = RecordingTree(root), time.time()
    log_task = Task(_LOG, partial(read_records, tree, timeout_s * JOURNAL_SHARE))

    def recorded(plan: Plan) -> list[Task]:
        return [tree.recording(log_task if task.key == _LOG else task) for task in plan()]

    # The extras have a process of their own, so that they cannot change who is blamed for a hang.
    plans = [*live_plans(tree, timeout_s), lambda: [Task((_EXTRA, ""), partial(_extras, tree))]]
    if database is not None:
        plans.append(lambda: [Task(_PAST, partial(_read_past, database, now))])
        plans.append(lambda: [Task(_WEAR, partial(_read_wear, database, now))])
    results = run_workers([partial(recorded, p) for p in plans], started + timeout_s, timeout_s)
    files: Files = {}
    for result in results.values():
        if isinstance(result.value, Recorded):
            _merge(files, result.value.files)
            result.value = result.value.value
    log = CapturedLog()
    if _LOG in results and isinstance(boot := results[_LOG].value, BootLog):
        results[_LOG].value = tally_records(boot.parts, boot.booted, None, boot.gap)
        log = CapturedLog(booted=boot.booted, lines=tuple(_relevant_lines(boot)))
    checked = {key: result for key, result in results.items() if key[0] != _EXTRA}
    saved = msgspec.to_builtins(settings, str_keys=True)
    snapshot = without_needless_names(live_snapshot(checked, now, timeout_s))
    capture = Capture(replace(snapshot, settings=saved), log, files)
    if isinstance(wear := results.get(_WEAR, Result()).value, tuple):
        capture = capture._replace(wear=wear)
    return capture if database is None else _with_past(capture, results.get(_PAST, Result()))


def _read_past(database: str, now: float) -> Iterator[SavedHistory | str]:
    try:
        yield export_history(database, now)
    except InputError as error:
        yield str(error)


def _read_wear(database: str, now: float) -> Iterator[tuple[Wear, ...]]:
    with contextlib.suppress(InputError):  # Reading the history meets it too, and tells why.
        yield read_wear(database, now)


def _with_past(capture: Capture, result: Result) -> Capture:
    if isinstance(result.value, SavedHistory):
        return capture._replace(past=result.value)
    return capture._replace(unread_past=str(result.value or result.crash or "time ran out"))


def _merge(files: Files, more: Files) -> None:
    for path, entry in more.items():
        if len(entry or "") >= len(files.get(path) or ""):
            files[path] = entry


def _relevant_lines(boot: BootLog) -> Iterator[LogLine]:
    for source, records in boot.parts:
        for record in filter(_is_relevant, records):
            yield LogLine(source, record.uptime_s, record.text, record.from_kernel)


def _is_relevant(record: Record) -> bool:
    if record.from_kernel and _DRIVER_LINE.match(record.text):
        return True
    return recognise(record.text) is not None


def _extras(tree: Tree) -> Iterator[Task]:
    """What no check needs but a vendor asks for. The driver still knows a lost GPU's UUID."""
    paths = [
        *_EXTRA_FILES,
        *(f"{DRIVER_GPUS}/{gpu}/information" for gpu in value_or(tree.names(DRIVER_GPUS), [])),
        *(
            f"{ADAPTERS}/{nic}/device/vpd"
            for nic in value_or(tree.names(ADAPTERS), [])
            if not tree.exists(f"{ADAPTERS}/{nic}/device/physfn")
        ),
    ]
    for path in paths:
        yield Task((_EXTRA, path), partial(_read_one, tree, path))


def _read_one(tree: Tree, path: str) -> Iterator[object]:
    tree.data(path, 4096)
    yield None
