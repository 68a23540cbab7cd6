"""What one run leaves for the next. Without it a node is still drained, and never resumed."""

import contextlib
import os
import stat
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from nodevet.agent.slurm.log import WARNING, Log
from nodevet.agent.tell.files import replace_file
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import require_trusted

STATE_DIR = "var/lib/nodevet/slurm"
RECOVERY = "recovery.json"
OUTAGES = "outages.json"
_MOST_JOBS = 2000
_T = TypeVar("_T")


class Recovery(Struct, frozen=True, kw_only=True):
    """The last failure, and how far the node has come since."""

    line: str = ""
    rules: frozenset[str] = frozenset()
    failed_in_boot: str | None = None
    boot: str | None = None  # The one that the rest belongs to.
    drain: str = ""  # Slurm's record of the drain during which it has been healthy.
    healthy_since: float | None = None  # Seconds since boot, which no one can set.
    resumes: int = 0


class JobStart(Struct, frozen=True):
    time: float
    faults: frozenset[tuple[str, str]] | None  # By rule and device. None if we could not judge.


class Outage(Struct, frozen=True):
    """The first and the latest look that found a mount out, with no answer from it in between."""

    boot: str | None
    first: float  # Seconds since boot.
    last: float


class Memory:
    def __init__(self, folder: str, log: Log) -> None:
        self._folder, self._log = Path(folder), log

    def recovery(self, boot: str | None) -> Recovery:
        known = self._load(RECOVERY, Recovery) or Recovery(boot=boot)
        if boot is None or known.boot == boot:
            return known
        return msgspec.structs.replace(known, boot=boot, healthy_since=None, resumes=0)

    def keep(self, recovery: Recovery) -> bool:
        if self._save(RECOVERY, recovery):
            return True
        self._remove(RECOVERY)  # Its healthy spell must not outlive a failure.
        return False

    def outages(self) -> dict[str, Outage]:
        return self._load(OUTAGES, dict[str, Outage]) or {}

    def keep_outages(self, outages: dict[str, Outage]) -> None:
        if not (outages and self._save(OUTAGES, outages)):
            self._remove(OUTAGES)

    def begin_job(self, job: str, start: JobStart) -> None:
        if not self._save(f"job-{job}.json", start):
            return
        with contextlib.suppress(OSError):  # Nothing else removes them where there is no epilog.
            if len(jobs := list(self._folder.glob("job-*.json"))) > _MOST_JOBS:
                for old in sorted(jobs, key=lambda path: path.lstat().st_mtime)[: _MOST_JOBS // 2]:
                    old.unlink(missing_ok=True)

    def end_job(self, job: str) -> JobStart | None:
        start = self._load(f"job-{job}.json", JobStart)
        self._remove(f"job-{job}.json")
        return start

    def _require_trusted_way(self) -> None:
        try:
            require_trusted(str(self._folder.parent), "the folder", may_be_new=True)
        except InputError as error:
            raise PermissionError(0, str(error)) from None

    def _file(self, name: str) -> Path:
        self._require_trusted_way()
        status = self._folder.lstat()
        shared = status.st_uid != os.geteuid() or status.st_mode & 0o022
        if shared or not stat.S_ISDIR(status.st_mode):
            raise PermissionError(0, "it must be a folder, not a link, that only we can write to")
        return self._folder / name

    def _load(self, name: str, kind: type[_T]) -> _T | None:
        try:
            return msgspec.json.decode(self._file(name).read_bytes(), type=kind)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def _save(self, name: str, value: object) -> bool:
        try:
            self._require_trusted_way()
            self._folder.parent.mkdir(0o755, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            replace_file(self._file(name), msgspec.json.encode(value), 0o600)
        except OSError as error:
            self._log.say(f"cannot keep state in {self._folder}: {error.strerror}", WARNING)
            return False
        return True

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self._file(name).unlink()
