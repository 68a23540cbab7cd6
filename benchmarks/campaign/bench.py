"""Acts faults out on the rig, and runs nodevet there."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.campaign.faults import Fault
from benchmarks.campaign.platforms import healthy
from nodevet.sim.healthy import UPTIME_S
from nodevet.sim.scenario import Change, parse_scenario
from nodevet.sim.world import World
from tests.rig.command import NODEVET
from tests.rig.cuda import HOST, Cuda, healthy_speeds
from tests.rig.library import build_library
from tests.rig.node import Rig
from tests.rig.nvml_table import nvml_table
from tests.rig.storage import preloaded
from tests.rig.sysfs import Layout
from tests.rig.system_disk import system_disk

_LIBRARY = "libnvidia-ml.so.1"
_library_without = cache(build_library)


class Run(NamedTuple):
    exit_code: int
    stderr: str
    report: dict[str, Any] | None


class Bench:
    """`wait_s` is the --timeout of a check that meets a hang. `fresh` forgoes the preloading."""

    def __init__(self, folder: Path, wait_s: float, fresh: bool = False) -> None:
        self._folder, self._wait_s, self._fresh = folder, wait_s, fresh
        self._layout = Layout(folder / "root", time.time() - UPTIME_S)
        self._server: subprocess.Popen[str] | None = None
        self._environment = {
            **os.environ,
            # The loader reads its path once, so the library is changed behind a link.
            "LD_LIBRARY_PATH": str(folder),
            "LD_PRELOAD": f"{preloaded()}:{system_disk()}",
            "NVML_RIG_TABLE": str(folder / "table"),
            "NODEVET_TRACEBACK": "1",
        }

    def close(self) -> None:
        if self._server:
            self._server.communicate()

    def run(self, platform: str, faults: Sequence[Fault] = (), fresh: bool = False) -> Run:
        arguments = ["check", "--json", "--root", self._layout.root]
        for fault in faults:
            if fault.is_probed:
                return self._probe(platform, fault)
            if fault.evidence:
                return self._call(["check", "--json", self._saved("saved.txt", fault.evidence)])
            if fault.config:
                arguments += ["--config", self._saved("config.toml", fault.config)]
            if fault.baseline:
                arguments += ["--profile", self._baseline(platform)]
            if fault.waits:
                arguments += ["--timeout", self._wait_s]
        originals = self._show(platform, faults)
        try:
            return self._call(arguments, fresh)
        finally:
            for path, content in originals.items():
                path.unlink()
                path.write_bytes(content)

    def nvml_calls(self, platform: str, faults: Sequence[Fault]) -> set[str]:
        """The NVML functions that a check calls."""
        self._show(platform, faults)
        log = self._saved("calls", "")
        arguments = [NODEVET, "check", "--root", self._layout.root]
        environment = {**self._environment, "NVML_RIG_CALLS": str(log)}
        subprocess.run(arguments, env=environment, capture_output=True, check=False)
        return {line.split()[1] for line in log.read_text().splitlines()}

    def _saved(self, name: str, text: str) -> Path:
        (self._folder / name).write_text(text)
        return self._folder / name

    def _baseline(self, platform: str) -> Path:
        path = self._folder / f"{platform}.toml"
        if not path.exists():
            self._show(platform, ())
            self._call(["baseline", "save", path, "--root", self._layout.root])
        return path

    def _show(self, platform: str, faults: Sequence[Fault]) -> dict[Path, bytes]:
        """Returns what was in the files that it has tampered with since laying them out."""
        node = {key: value for fault in faults for key, value in fault.node.items()}
        if node:
            world = World(parse_scenario({"base": platform, "node": node}, "campaign"))
        else:
            world = healthy(platform).copy()
        changes = [Change(**change) for fault in faults for change in fault.change]
        for change in changes:
            world.apply(change)
        world.log.sort(key=lambda line: line.uptime_s)
        folders = (each for fault in faults for each in fault.files.items())
        extra = {f"{at}/{name}": text for at, files in folders for name, text in files.items()}
        self._layout.show(world, extra)
        table = nvml_table(world).items()
        self._saved("table", "".join(f"{gpu}\t{key}\t{text}\n" for (gpu, key), text in table))
        absent = frozenset(each.call for each in world.call_faults if each.answer == "absent")
        (self._folder / _LIBRARY).unlink(missing_ok=True)
        (self._folder / _LIBRARY).symlink_to(_library_without(absent) / _LIBRARY)
        originals: dict[Path, bytes] = {}
        for fault in faults:
            self._tamper(fault, originals)
        return originals

    def _tamper(self, fault: Fault, originals: dict[Path, bytes]) -> None:
        def take(name: str) -> Path:
            path = self._layout.root / name
            originals.setdefault(path, path.read_bytes())
            return path

        for name, text in fault.overwrite.items():
            take(name).write_text(f"{text}\n")
        if fault.kmsg:
            with take("dev/kmsg").open("a") as log:
                print(fault.kmsg, file=log)
        if fault.stuck:  # Opening a FIFO that nobody writes to blocks, as dead firmware does.
            (path := take(fault.stuck)).unlink()
            os.mkfifo(path)

    def _call(self, arguments: list[Any], fresh: bool = False) -> Run:
        words = list(map(str, arguments))
        if fresh or self._fresh:
            return _start_afresh(words, self._environment)
        if self._server is None:
            program = [sys.executable, Path(__file__).with_name("preloaded.py"), self._folder]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._server = subprocess.Popen(program, env=self._environment, text=True, **pipes)
        print(json.dumps(words), file=self._server.stdin, flush=True)
        code = int(self._server.stdout.readline())
        return _result(code, *((self._folder / name).read_text() for name in ("out", "err")))

    def _probe(self, platform: str, fault: Fault) -> Run:
        rig = Rig(self._folder / "probed", platform)
        cuda = Cuda(rig)
        for method, *arguments in fault.cuda:
            getattr(cuda, method)(*arguments)
        for slow in fault.slow:
            for (sender, receiver), gbs in healthy_speeds(rig.world.snapshot).items():
                named = (slow.get("from", sender), slow.get("to", receiver)) == (sender, receiver)
                if named and not (slow.get("peers") and HOST in (sender, receiver)):
                    cuda.speed(sender, receiver, gbs * slow["share"])
        arguments = ["probe", "gpu", "--json", "--dcgm", "off", "--root", str(rig.root)]
        return _start_afresh(arguments, {**self._environment, **rig.environment()})


def _start_afresh(arguments: list[str], environment: dict[str, str]) -> Run:
    done = subprocess.run(
        [NODEVET, *arguments], env=environment, capture_output=True, text=True, check=False
    )
    return _result(done.returncode, done.stdout, done.stderr)


def _result(exit_code: int, stdout: str, stderr: str) -> Run:
    return Run(exit_code, stderr, json.loads(stdout) if stdout.startswith("{") else None)
