"""Notes the files that the collectors read, inside their workers, and sends them along."""

import os
import re
import threading
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree

# By path: a file's content, or a link's target. None is a folder.
Files: TypeAlias = dict[str, bytes | str | None]

# Nothing about processes, users or mounts: what matters of those is in the snapshot.
_KEPT = re.compile(
    r"sys/(?!fs/)|run/udev/data/\+pci|proc/(?:sys/kernel/|driver/nvidia|irq/|self/limits$"
    r"|(?:cpuinfo|meminfo|modules|stat|uptime)$)"
)
_MOST_LINKS = 40


class Recorded(NamedTuple):
    value: object
    files: Files


class RecordingTree(DirectoryTree):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._task = threading.local()
        self._targets: dict[str, str | None] = {}

    def recording(self, task: Task) -> Task:
        """Each value takes its files with it, so a task that blocks later loses none of them."""
        return Task(task.key, partial(self._perform, task))

    def _perform(self, task: Task) -> Iterator[object]:
        files: Files = {}
        self._task.files = files
        latest = None
        for item in task.read():
            if isinstance(item, Task):
                yield self.recording(item)
            else:
                yield Recorded(latest := item, files)
        yield Recorded(latest, files)

    def _read(self, path: str, limit: int) -> bytes:
        data = super()._read(path, limit)
        self._note_data(path, 0, data)
        return data

    def _read_at(self, path: str, offset: int, size: int) -> bytes:
        data = super()._read_at(path, offset, size)
        if data:
            self._note_data(path, offset, data)
        return data

    def _list(self, path: str) -> list[str]:
        names = super()._list(path)
        if _KEPT.match(path):
            self._task.files.setdefault(self._resolve(path), None)
        return names

    def _readlink(self, path: str) -> str:
        target = super()._readlink(path)
        if _KEPT.match(path):
            self._resolve(path)
        return target

    def exists(self, path: str) -> bool:
        found = super().exists(path)
        if found and _KEPT.match(path) and os.path.isdir(self.path(path)):
            self._task.files.setdefault(self._resolve(path), None)
        return found

    def _note_data(self, path: str, offset: int, data: bytes) -> None:
        if _KEPT.match(path):
            real = self._resolve(path)
            known = (self._task.files.get(real) or b"").ljust(offset, b"\0")
            self._task.files[real] = known[:offset] + data + known[offset + len(data) :]

    def _resolve(self, path: str) -> str:
        """Where the path really lies. The links on the way are noted: they are the topology."""
        ahead, here, links = path.split("/")[::-1], "", 0
        while ahead:
            step = os.path.normpath(f"/{here}/{ahead.pop()}").lstrip("/")
            target = self._target(step) if links < _MOST_LINKS else None
            if target is None:
                here = step
            else:
                self._task.files[step] = target
                ahead += target.split("/")[::-1]
                links += 1
        return here

    def _target(self, path: str) -> str | None:
        """None also for a link that could lead out of the bundle, once that is unpacked."""
        if path not in self._targets:
            try:
                target = os.readlink(self.path(path)) if path.startswith("sys/") else "/"
            except OSError:
                target = "/"
            leads_to = os.path.normpath(os.path.join(os.path.dirname(path), target))
            self._targets[path] = target if leads_to.startswith("sys/") else None
        return self._targets[path]
