"""Makes every NVML function that a check calls fail in each way in turn.

Each way runs twice. On a healthy node it shows a needless alarm. On a node with one GPU that is
sick in every reading, it shows a rule that passes on a reading that was never taken.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from benchmarks.campaign.bench import Bench, Run
from benchmarks.campaign.faults import Fault, fitted
from benchmarks.campaign.platforms import address_of, lacking, pick_parts
from benchmarks.campaign.scoring import Finding, Score, opening_score, problems
from tests.rig.library import header

# A function is tried on the first of these that calls it: a platform, and what its driver lacks.
_OLD = (
    "FieldValues",
    "TemperatureV",
    "MemoryInfo_v2",
    "CurrentClocksEventReasons",
    "ComputeRunningProcesses_v3",
    "GraphicsRunningProcesses_v3",
    "GpuFabricInfoV",
)
SETTINGS = (
    ("gb200", ()),
    ("hgx-h100-4", ()),
    ("cube-mesh-v100", ()),
    ("gb200", _OLD),
    ("hgx-h100-4", _OLD),
    ("cube-mesh-v100", _OLD),
)
_SICKNESSES = (
    "ecc-uncorrected",
    "sram-threshold",
    "remap-pending",
    "remap-failed",
    "retirement-pending",
    "retired-pages-full",
    "channel-repair-pending",
    "memory-unrepairable",
    "core-at-its-limit",
    "power-brake",
    "power-limit-lowered",
    "reset-required",
    "inforom-corrupt",
    "vbios-odd-one",
    "memory-leaked",
    "nvlink-retrained",
    "fabric-registration-failed",
    "c2c-down",
    "pcie-replays",
    "bar1-small",
)
# Any call can give these, whatever the header lists for it.
_ALWAYS = ("NOT_SUPPORTED", "NO_PERMISSION", "GPU_IS_LOST", "UNKNOWN")
_HUNG = ("*Init*", "*Count_v2", "*Handle*", "*UUID", "*FieldValues", "*Inforom", "*NvLinkState")
_DEAD_GPU = ("GPU_IS_LOST", "RESET_REQUIRED", "INSUFFICIENT_POWER", "IRQ_ISSUE", "block")
_DEAD_DRIVER = ("DRIVER_NOT_LOADED", "LIB_RM_VERSION_MISMATCH", "UNKNOWN", "block")
_NO_SUCH_THING = ("NOT_SUPPORTED", "INVALID_ARGUMENT")
_HARMLESS = (*_NO_SUCH_THING, "NO_PERMISSION", "ARGUMENT_VERSION_MISMATCH", "DEPRECATED", "absent")
_STARTS = ("nvmlInitWithFlags", "nvmlDeviceGetCount_v2")


@dataclass(frozen=True)
class NvmlCase:
    platform: str
    function: str
    answer: str
    gpu: int
    on_all: bool
    driver: Fault
    sickness: tuple[Fault, ...]
    rules_that_see_it: frozenset[str]
    section = "nvml"

    @property
    def name(self) -> str:
        return f"{self.function} {self.answer} on {'all' if self.on_all else 'one'}"

    def score(self, bench: Bench) -> Score:
        change = {"part": "" if self.on_all else f"gpu {self.gpu}"}
        change |= {"call": self.function, "answer": self.answer}
        waits = self.answer == "block"
        failing = Fault(name=self.name, area="nvml", change=(change,), waits=waits)
        run = bench.run(self.platform, (self.driver, failing))
        score = opening_score(run, may_crash=self.answer == "crash")
        if run.report is None:
            return score
        self._judge_healthy(run, score)
        if not waits:
            run = bench.run(self.platform, (self.driver, *self.sickness, failing))
            for complaint in opening_score(run, may_crash=self.answer == "crash").complaints:
                score.miss(complaint)
            if run.report and (rules := self._passed_unread(run)):
                score.miss(f"silent pass on the sick GPU: {', '.join(rules)}")
        return score

    def _judge_healthy(self, run: Run, score: Score) -> None:
        verdict, found = run.report["verdict"], problems(run)
        starts = self.function in _STARTS
        fatal = _DEAD_DRIVER if starts else _DEAD_GPU if _is_per_gpu(self.function) else ()
        if self.answer in fatal:
            if verdict != "fail":
                score.miss(f"expected fail, got {verdict}")
        elif self.answer == "block" and verdict not in ("fail", "unknown"):
            score.miss(f"a hang gave {verdict}")
        elif self.answer == "crash" and verdict != "unknown":
            score.miss(f"a crash of our own gave {verdict}")
        elif self.answer == "CORRUPTED_INFOROM" and not found:
            score.miss("the corrupt InfoROM was not reported")
        elif self.answer in _HARMLESS and not all(map(_only_tells_of_the_gap, found)):
            score.alarm(f"a call that is merely unavailable gave {verdict}")
        elif starts and verdict == "pass":
            score.miss("a pass without NVML")
        own = address_of(self.platform, f"gpu {self.gpu}"), f"GPU {self.gpu}"
        others = [each for each in found if each["pci"] != own[0] and each["device"] != own[1]]
        if others and not self.on_all:
            score.named = False
            score.alarm(f"{others[0]['device']} is blamed for a call to GPU {self.gpu}")

    def _passed_unread(self, run: Run) -> list[str]:
        """Where the driver says that there is no such thing, a rule may leave that GPU out."""
        allowed = {"finding", "not-checked"}
        if self.answer in _NO_SUCH_THING:
            allowed |= {"not-applicable"} if self.on_all else {"not-applicable", "pass"}
        if any(each["rule"] in ("gpu.lost", "driver.broken") for each in problems(run)):
            allowed |= {"not-applicable"}
        statuses = run.report["rules"]
        return sorted(rule for rule in self.rules_that_see_it if statuses[rule] not in allowed)


def _only_tells_of_the_gap(finding: Finding) -> bool:
    """A reading that this hardware should give is worth a warning that says so, and no more."""
    return finding["severity"] == "warn" and "reports no" in finding["summary"]


def _is_per_gpu(function: str) -> bool:
    return function.startswith("nvmlDevice") and function not in _STARTS


def nvml_cases(
    bench: Bench, faults: Sequence[Fault], platforms: Sequence[str], globs: Sequence[str], seed: int
) -> Iterator[NvmlCase]:
    tried: set[str] = set()
    for platform, lacks in (each for each in SETTINGS if each[0] in platforms):
        absent = tuple({"call": f"nvmlDeviceGet{name}", "answer": "absent"} for name in lacks)
        driver = Fault(name="driver", area="nvml", change=absent)
        [values] = pick_parts(platform, f"{seed} {platform}")
        sickness = tuple(
            fitted(fault, platform, values)
            for fault in faults
            if fault.name in _SICKNESSES and not lacking(platform, fault.needs)
        )
        statuses = bench.run(platform, (driver, *sickness)).report["rules"]
        rules = frozenset(rule for rule, status in statuses.items() if status == "finding")
        called = bench.nvml_calls(platform, [driver])
        for function in sorted(called - tried):
            for answer, on_all in _ways(function):
                case = NvmlCase(
                    platform, function, answer, values["gpu"], on_all, driver, sickness, rules
                )
                if any(fnmatchcase(case.name, glob) for glob in globs):
                    yield case
        tried |= called


def _ways(function: str) -> Iterator[tuple[str, bool]]:
    hangs = any(fnmatchcase(function, glob) for glob in _HUNG)
    for answer in dict.fromkeys([*documented_errors(function), *_ALWAYS, "crash"]):
        yield answer, True
        if _is_per_gpu(function):
            yield answer, False
    yield "absent", True
    if hangs:
        yield "block", not _is_per_gpu(function)


def documented_errors(function: str) -> list[str]:
    """Those in the comment above it, or above the older version that shares that comment."""
    comments = _comments()
    older = re.sub(r"_v\d$", "", function)
    return comments.get(function) or comments.get(older) or comments.get(f"{older}_v3") or []


@cache
def _comments() -> dict[str, list[str]]:
    found = {}
    pieces = re.split(r"nvmlReturn_t\s+DECLDIR\s+(nvml\w+)\s*\(", header().read_text())
    for before, function in zip(pieces[:-1:2], pieces[1::2], strict=True):
        comment = before.rpartition("/**")[2] if "/**" in before else ""
        found[function] = list(dict.fromkeys(re.findall(r"NVML_ERROR_(\w+)", comment)))
    return found
