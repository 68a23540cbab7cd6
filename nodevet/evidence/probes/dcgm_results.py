"""What the tests of `dcgmi diag` say about the hardware.

DCGM prints Fail for persistence mode being off as it does for faulty memory, so each message is
graded. JSON gives its id in dcgm_errors.h; the table, and JSON before 3.3, give only its words.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodevet.model.probes import Mishap, ProbeError, ProbeRun
from nodevet.model.reading import Missing, Why

TOOL = "dcgmi diag"


class Remark(NamedTuple):
    text: str
    code: int | None = None
    grave: bool = False  # DCGM calls it the hardware's, and wants the GPU isolated or reset.

    @property
    def gpu(self) -> int | None:
        """The first that its words name."""
        named = re.search(r"\bGPU ([0-9]{1,3})\b", self.text)
        return int(named[1]) if named else None


class Result(NamedTuple):
    test: str
    status: str  # pass, fail, warn, skip or not run
    gpu: int | None = None  # None for the node, or for all of its GPUs.
    remarks: tuple[Remark, ...] = ()


class _Grade(NamedTuple):
    kind: Mishap
    what: str
    codes: tuple[int, ...] = ()
    words: str = ""
    advice: str = ""


_COOLING = "have the fans, the airflow and the GPU's heat sink checked"
# These words outrank the id, which DCGM also gives to what a sound node does, or to any CUDA error.
_BY_WORDS = (
    _Grade(Mishap.DEVICE, "an uncorrectable error", words="uncorrectable (ECC|NVLink) error"),
    _Grade(
        Mishap.OTHER, "a moment of overheating", words=r"violations totaling 0\.", advice=_COOLING
    ),
    _Grade(
        Mishap.OTHER,
        "NVLinks that are down",
        words=r"NvLink link \d+ is currently down",
        advice="nothing, if these are cards with no bridge; else run nodevet check on the node",
    ),
)
_GRADES = (
    _Grade(
        Mishap.WRONG_DATA,
        "wrong data",
        (52, 58, 79, 86, 87, 111),
        "faulty memory|memory mismatch|miscompare|NaN-value|unsuccessfully wr",
    ),
    _Grade(
        Mishap.DEVICE,
        "a memory fault",
        (4, 7, 8, 57, 80, 81, 83, 85, 103, 106),
        "double-bit|ecc_dbe|retired pages|remapping failed|remappings are pending|uncontained"
        "|together with a DBE",
    ),
    _Grade(
        Mishap.DEVICE,
        "an NVLink fault",
        (15, 70, 71, 99, 100, 109),
        r"port \d+ is currently down|\bfatal (errors|NvSwitch)|NvLinks are up"
        "|should be 0|errors found occ",
    ),
    _Grade(
        Mishap.DEVICE,
        "overheating",
        (10, 40, 41, 42),
        "thermal violation|maximum allowed temperature",
        _COOLING,
    ),
    _Grade(
        Mishap.DEVICE,
        "too little speed",
        (30, 50, 62, 110),
        "minimum required bandwidth|desired stress level|only achieved|below the threshold",
    ),
    _Grade(Mishap.DEVICE, "a hardware fault", (9, 95), "corrupt InfoROM"),
)
_GRAVE = _Grade(Mishap.DEVICE, "a hardware fault")
_UNEXPLAINED = _Grade(Mishap.DEVICE, "")
_SET_UP = _Grade(Mishap.OTHER, "", advice="see to what DCGM complains of, and run it again")
_TESTS_HARDWARE = re.compile("mem|diagnostic|pcie|stress|power|pulse|eud|bandwidth|remap", re.I)
_TESTS_COMPUTE = re.compile("diagnostic|stress|power|pulse", re.I)
STRESSED = "stressed"  # The fact that a test of the compute units ran.


def _grade(remark: Remark) -> _Grade:
    worded = [grade for grade in _BY_WORDS if re.search(grade.words, remark.text, re.I)]
    if worded and (remark.code or worded[0].kind is Mishap.DEVICE):
        return worded[0]
    rest = remark.text  # With no id, one message can hold several, and the gravest counts.
    for grade in worded:
        rest = re.sub(grade.words, "", rest, flags=re.I)
    for grade in _GRADES:
        if remark.code in grade.codes or (not remark.code and re.search(grade.words, rest, re.I)):
            return grade
    if worded:
        return worded[0]
    return _GRAVE if remark.grave else _SET_UP


def _errors(test: str, results: list[Result]) -> Iterator[ProbeError]:
    bad = [each for each in results if each.status in ("fail", "warn")]
    found: dict[_Grade, dict[int | None, str]] = {}
    for result in bad:
        for remark in result.remarks:
            grade = _grade(remark) if result.status == "fail" else _SET_UP
            found.setdefault(grade, {}).setdefault(result.gpu, remark.text)
    # One GPU's trouble can fail a test for them all, so a bare Fail counts only if none says why.
    for result in () if found else bad:
        hardware = result.status == "fail" and _TESTS_HARDWARE.search(test)
        grade = _UNEXPLAINED if hardware else _SET_UP
        found.setdefault(grade, {})[result.gpu] = f"{result.status.title()}, with no reason given"
    for grade, texts in found.items():
        if len(texts) > 1:
            texts.pop(None, None)  # The summary of the test repeats what its GPUs say.
        verb = "failed" if any(each.status == "fail" for each in bad) else "warned"
        summary = f"DCGM's {test} test " + (f"found {grade.what}" if grade.what else verb)
        if grade.kind is Mishap.OTHER and len(texts) > 1:
            summary += f" on {len(texts)} GPUs"
            texts = {None: next(iter(texts.values()))}
        for gpu, text in texts.items():
            yield ProbeError(
                kind=grade.kind,
                summary=summary,
                seen=" ".join(text.split())[:400],
                device="" if gpu is None else f"GPU {gpu}",
                advice=grade.advice,
            )


def run_of(results: Sequence[Result], source: str, trouble: Missing | None = None) -> ProbeRun:
    tests: dict[str, list[Result]] = {}
    for each in results:
        tests.setdefault(each.test, []).append(each)
    errors = {test: list(_errors(test, own)) for test, own in tests.items()}
    statuses = {test: {each.status for each in own} for test, own in tests.items()}
    lists = {
        "passed": [t for t, seen in statuses.items() if seen == {"pass"}],
        "did not pass": [t for t in tests if errors[t]],
        "skipped, on some or all GPUs": [
            t for t, seen in statuses.items() if seen != {"pass"} and not errors[t]
        ],
    }
    if trouble is None and not any(each.status in ("pass", "fail", "warn") for each in results):
        trouble = Missing(Why.FAILED, "DCGM ran no test")
    stressed = any(_TESTS_COMPUTE.search(test) and "pass" in statuses[test] for test in tests)
    return ProbeRun(
        probe="gpu",
        tool=TOOL,
        source=source,
        errors=tuple(error for own in errors.values() for error in own),
        facts={STRESSED: "yes"} if stressed else {},
        notes=tuple(f"{label}: {', '.join(names)}" for label, names in lists.items() if names),
        trouble=trouble,
    )
