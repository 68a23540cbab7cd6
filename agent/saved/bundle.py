"""The format of a capture, and its reader. docs/capture.md describes it."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodevet.evidence.kmsg import Record
from nodevet.evidence.pieces import Piece
from nodevet.model.errors import InputError
from nodevet.model.reading import Missing
from nodevet.model.snapshot import Input, Snapshot

if TYPE_CHECKING:
    from nodevet.model.history import History
    from nodevet.rules.settings import Settings

FORMAT = "nodevet-capture"
VERSION = 1  # Goes up only when an older reader would misjudge a newer bundle.
MANIFEST = "manifest.json"
SNAPSHOT = "snapshot.json"
LOG = "kernel-log.json"
HISTORY = "history.json"
ROOT = "root"
S = TypeVar("S")
_LARGEST_READING = 1 << 128  # An NVMe drive counts in 128 bits.
_LARGEST = dict.fromkeys(("time", "booted", "uptime_s", "opened", "closed", "last_seen"), 1e15)


class Versioned(Struct):
    """What every version of the manifest starts with."""

    format: str
    version: int


class Manifest(Versioned, kw_only=True):
    nodevet: str
    time: str
    host: str | None
    anonymized: bool
    sha256: dict[str, str]  # Of each file beside the manifest.


class LogLine(Struct, frozen=True, omit_defaults=True):
    source: str
    uptime_s: float
    text: str
    from_kernel: bool = True


class CapturedLog(Struct, frozen=True, kw_only=True):
    booted: float | None = None  # Seconds since the epoch.
    lines: tuple[LogLine, ...] = ()


def is_manifest(content: bytes) -> bool:
    return f'"{FORMAT}"'.encode() in content


def read_manifest(content: bytes, name: str) -> Manifest:
    version = _decode(content, Versioned, MANIFEST, name).version
    if version > VERSION:
        raise InputError(
            f"{name} is a capture of format version {version}, "
            f"and this nodevet reads up to version {VERSION}",
            help="upgrade nodevet, or read summary.txt inside the capture",
        )
    return _decode(content, Manifest, MANIFEST, name)


def read_bundle(
    manifest: Manifest, member: Callable[[str], bytes | None], name: str, since: float | None
) -> Piece:
    def verified(path: str) -> bytes:
        if (content := member(path)) is None:
            raise damaged(name, f"{path} is missing")
        if hashlib.sha256(content).hexdigest() != manifest.sha256.get(path):
            raise damaged(name, f"{path} does not match its checksum")
        return content

    snapshot = _decode(verified(SNAPSHOT), Snapshot, SNAPSHOT, name)
    log = _decode(verified(LOG), CapturedLog, LOG, name)
    if HISTORY in manifest.sha256:
        snapshot = replace(snapshot, history=verified(HISTORY))
    if since is not None and not isinstance(snapshot.log, Missing):
        from nodevet.agent.collectors.kernel_log import tally_records

        parts = ((x.source, [Record(0, x.uptime_s, x.text, x.from_kernel)]) for x in log.lines)
        snapshot = replace(snapshot, log=tally_records(parts, log.booted, since, snapshot.log.gap))
    what = "anonymized nodevet capture" if manifest.anonymized else "nodevet capture"
    return Piece(Input(name=name, format=what), snapshot)


def captured_settings(snapshot: Snapshot) -> "Settings":
    """A threshold that is newer than the capture takes its default."""
    from nodevet.rules.settings import Settings, default_thresholds

    saved = snapshot.settings or {}
    try:
        thresholds = msgspec.to_builtins(default_thresholds()) | saved.get("thresholds", {})
        return msgspec.convert(saved | {"thresholds": thresholds}, Settings, str_keys=True)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(
            f"the config in the capture cannot be used: {error}", help="give another with --config"
        ) from None


def captured_history(snapshot: Snapshot) -> "History | None":
    if snapshot.history is None:
        return None
    from nodevet.agent.store.export import SavedHistory

    name = f"the capture of {snapshot.hostname or 'this node'}"
    return _decode(snapshot.history, SavedHistory, HISTORY, name).history()


def damaged(name: str, reason: str) -> InputError:
    return InputError(f"{name} is a damaged capture: {reason}", help="copy it or capture it again")


def _decode(content: bytes, kind: type[S], path: str, name: str) -> S:
    try:
        decoded = msgspec.json.decode(content, type=kind)
        _require_in_range(decoded, "")
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise damaged(name, f"{path}: {error}") from None
    return decoded


def _require_in_range(value: object, field: str) -> None:
    """Arithmetic on a number that no reader of ours can give would overflow."""
    if isinstance(value, Struct):
        for inner in value.__struct_fields__:
            _require_in_range(getattr(value, inner), inner)
    elif isinstance(value, tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            _require_in_range(each, field)
    elif isinstance(value, int | float) and abs(value) > _LARGEST.get(field, _LARGEST_READING):
        raise ValueError(f"{field} is out of range")
