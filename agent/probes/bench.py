"""What every probe is given: the node, a deadline, and a way to run programs."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.probes.child import Child, Output
from nodevet.agent.trusted_programs import find_program
from nodevet.model.errors import InputError
from nodevet.model.gpu import Gpu
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Reading, Why
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph


@dataclass
class Bench:
    tree: DirectoryTree
    snapshot: Snapshot  # Taken just before the load.
    settings: Settings
    gpus: Reading[tuple[Gpu, ...]]  # Those to load: answering, not ignored, and idle or forced.
    deadline: float  # On the monotonic clock.
    progress: Callable[[str], None]
    tool_folders: Sequence[str] = ()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.snapshot)

    def find_tool(self, name: str, remedy: str, *usual_folders: str) -> Reading[str]:
        """Looks in --tools, on PATH and in its usual folders. `remedy` says how to get it."""
        folders = [*self.tool_folders, *os.get_exec_path(), *usual_folders]
        try:
            found = find_program(name, os.pathsep.join(filter(None, folders)))
        except InputError as error:
            return Missing(Why.DENIED, str(error))
        return found or Missing(Why.ABSENT, f"{name} is not installed", remedy)

    def start(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Child:
        """Use it in a `with`, which kills the child and all that it started. `env` adds to ours."""
        return Child(command, env or {}, self.deadline)

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        limit_s: float | None = None,
    ) -> Output:
        with self.start(command, env) as child:
            return child.finish(limit_s)


# A probe yields each run as it ends, so that Ctrl-C loses none, and cleans up in a `finally`.
# It starts no thread in this process, which forks afterwards.
Probe: TypeAlias = Callable[[Bench], Iterator[ProbeRun]]
