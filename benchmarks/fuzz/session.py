"""Runs atheris on one target, in a process of its own, and goes on past each bug."""

import json
import os
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path
from random import Random
from typing import NamedTuple, NoReturn

import atheris
import psutil

from benchmarks.fuzz.mutate import LONGEST_RUN, mutate
from benchmarks.fuzz.seeds import scratch
from benchmarks.fuzz.targets import Target

_SHARE_OF_BYTE_CHANGES = 0.25  # libFuzzer's own, which learn from the comparisons that it sees.
_GRACE_S = 20


class Caps(NamedTuple):
    target_s: float  # Of CPU, as is the next.
    input_s: float
    memory_mib: int  # Of address space, beyond what the process starts with.


class TooSlow(BaseException):
    """No `except Exception` may swallow it."""


def _interrupt(*_: object) -> NoReturn:
    raise TooSlow


def kind_of(error: BaseException) -> str:
    """Inputs that fail in the same way at the same place show one bug."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [each for each in frames if "/nodevet/" in each.filename] or frames
    place = re.sub(r".*/nodevet/", "", ours[-1].filename)
    said = f" {str(error)[:70]}" if isinstance(error, AssertionError) else ""
    return f"{type(error).__name__} in {place}:{ours[-1].name}{said}"


class Session:
    def __init__(self, target: Target, folder: Path, caps: Caps) -> None:
        self._target, self._folder, self._caps = target, folder, caps
        self._seeds = target.seeds()
        scratch()  # Made by the parent, which lives to remove it.
        self._executions = 0
        self._bugs: dict[str, str] = {}

    def run(self, seed: int) -> NoReturn:
        """Leaves result.json in its folder, unless the process dies."""
        corpus = self._folder / "corpus"
        corpus.mkdir(exist_ok=True)
        for number, data in enumerate(self._seeds):
            (corpus / f"seed-{number}").write_bytes(data)
            self._target.run(data)  # Its lazy imports are not an input's time.
        self._ends = time.process_time() + self._caps.target_s
        room = psutil.Process().memory_info().vms + (self._caps.memory_mib << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        # The timer cannot stop a loop in C.
        resource.setrlimit(resource.RLIMIT_CPU, (int(self._ends) + _GRACE_S,) * 2)
        signal.signal(signal.SIGPROF, _interrupt)
        longest = max(map(len, self._seeds)) + 2 * LONGEST_RUN
        options = [f"-seed={seed}", f"-max_len={longest}", "-len_control=0", "-rss_limit_mb=0"]
        options += ["-mutate_depth=2", "-entropic_scale_per_exec_time=1"]
        options += [f"-artifact_prefix={self._folder}/"]
        atheris.Setup([sys.argv[0], *options, str(corpus)], self._try, custom_mutator=self._mutate)
        atheris.Fuzz()

    def _mutate(self, data: bytes, longest: int, seed: int) -> bytes:
        choose = Random(seed)
        if len(data) > longest - LONGEST_RUN * 1.5:  # A long run's offspring are slow, and alike.
            data = choose.choice(self._seeds)
        if choose.random() < _SHARE_OF_BYTE_CHANGES:
            return atheris.Mutate(data, min(len(data) + 64, longest))
        start = choose.choice((data, data, choose.choice(self._seeds)))
        return mutate(start, choose, self._seeds)[:longest]

    def _try(self, data: bytes) -> None:
        self._executions += 1
        (self._folder / "last-input").write_bytes(data)
        try:
            signal.setitimer(signal.ITIMER_PROF, self._caps.input_s)
            try:
                self._target.run(data)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            if (kind := kind_of(error)) not in self._bugs:
                path = self._folder / f"bug-{len(self._bugs)}"
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")
                self._bugs[kind] = str(path)
        if time.process_time() > self._ends:
            result = {"executions": self._executions, "bugs": self._bugs}
            (self._folder / "result.json").write_text(json.dumps(result))
            os._exit(0)
