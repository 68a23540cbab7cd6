"""Saved output of gdsio and gdscheck."""

from pathlib import Path

import pytest

from nodevet.checks.engine import judge
from nodevet.rules.settings import Settings
from tests.corpus import cases
from tests.evidence.saved import read_one
from tests.rig.command import check

GIB = 1 << 30
GDSIO = (Path(__file__).parent / "samples" / "gdsio.txt").read_text()
GDSCHECK = (Path(__file__).parent / "samples" / "gdscheck.txt").read_text()
DIRECT = GDSIO.splitlines(keepends=True)[1]
WRITTEN = DIRECT.replace("READ", "WRITE")
MISMATCH = "Error : files not created with -V mode or data verification failed at offset : 0x0(0)\n"


def figures(text):
    runs = read_one(text).probes
    return [(each.name, each.value / GIB) for run in runs for each in run.measurements]


def findings(text):
    report = judge(read_one(text), Settings())
    return [(each.rule, each.severity.value) for each in report.findings]


@pytest.mark.parametrize("case", cases("probes/gds*"))
def test_the_corpus(case):
    result = check(case.input)
    expected = [case.expected["figure"] * GIB] if case.expected["figure"] else []
    assert list(result.json["measurements"].values()) == pytest.approx(expected)
    assert (result.verdict, result.findings) == ("pass", [])


def test_a_session_gives_the_gpu_and_the_gain():
    [run] = read_one(GDSIO).probes
    assert figures(GDSIO) == [("gds_read", 12.5), ("bounce_read", 10)]
    assert {each.device for each in run.measurements} == {"GPU 2"}
    assert run.notes == ("direct reads give 1.25 times the bounce buffer's rate",)
    assert findings(GDSIO) == []
    assert findings(GDSIO.replace("12.500000", "7.500000")) == [("io.gds-gain", "info")]


@pytest.mark.parametrize("change", [("Threads: 8", "Threads: 1"), ("-d 2", "-d 3"), ("/t ", "/u ")])
def test_unlike_runs_are_not_compared(change):
    [run] = read_one(GDSIO.replace(*change, 1)).probes
    assert (len(run.measurements), run.notes) == (2, ())


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"3: {DIRECT}", "gds_read"),
        (DIRECT.replace("Throughput: ", "Throughput:\n"), "gds_read"),
        (DIRECT.replace(" IOSize", "\nIOSize").replace(" GiB", "\nGiB"), "gds_read"),
        (
            DIRECT.replace("(KiB) Thr", "(KiB),Thr").replace("total_time", "total_latency"),
            "gds_read",
        ),
        (DIRECT.replace("GPUD Threads: 8", "GPU_BATCH Threads: 1 IoDepth: 8"), "gds_read"),
        (DIRECT.replace("READ", "RANDWRITE").replace("GPUD", "CPUONLY"), "host_random_write"),
        (
            f"{DIRECT}- Job ID: 0 Threads: 8 DataSetSize :1 (KiB) Throughput: 1.0 GiB/sec\n",
            "gds_read",
        ),
    ],
)
def test_layouts(text, name):
    assert figures(text) == [(name, 12.5)]


def test_a_cut_never_gives_a_wrong_figure_or_a_finding():
    for end in range(1, len(DIRECT), 3):
        assert figures(DIRECT[:end]) in ([], [("gds_read", 12.5)])
    for end in range(1, len(GDSCHECK), 13):
        assert findings(GDSCHECK[:end]) == []
    assert judge(read_one(DIRECT[:100]), Settings()).verdict.value == "unknown"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{WRITTEN}Verifying data \n{MISMATCH}{MISMATCH}", [("probe.wrong-data", "fail")]),
        (f"{WRITTEN}Verifying data \n{DIRECT}", []),
        (f"{WRITTEN}Verifying data \n{DIRECT}{MISMATCH}", [("probe.completed", "warn")]),
        (
            "Error: IO failed stopping traffic, fd :35 ret:-5 errno :5\n",
            [("probe.completed", "warn")],
        ),
        (
            "file register error: GPUDirect Storage not supported on current file filename :/a\n",
            [("io.gds-path", "info")],
        ),
    ],
)
def test_gdsios_errors(text, expected):
    assert findings(text) == expected


PATH, PLATFORM = "io.gds-path", "io.gds-platform"
ACS = ("IOMMU: disabled", "Found ACS enabled for switch 0000:40:01.1")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([], []),
        ([(": Supported", ": nvfs, compat"), (": Unsupported", ": compat")], []),
        ([(": Supported", ": Unsupported")], [(PATH, "info")]),
        ([(": Supported", ": compat")], [(PATH, "info")]),
        ([("force_compat_mode : false", "force_compat_mode : true")], [(PATH, "info")]),
        ([("supports GDS", ": Model Not Supported")], [(PATH, "info")]),
        ([("succeeded", "failed")], [(PLATFORM, "warn")]),
        ([ACS], [(PLATFORM, "warn")]),
        ([ACS, (": Supported", ": Unsupported")], [(PATH, "info"), (PLATFORM, "info")]),
        ([("IOMMU: disabled", "WARN: GDS is not guaranteed to work")], [(PLATFORM, "info")]),
    ],
)
def test_gdscheck(changes, expected):
    text = GDSCHECK
    for change in changes:
        text = text.replace(*change)
    assert findings(text) == expected
    assert findings("".join(f"0: {line}\n" for line in text.splitlines())) == expected


def test_gdscheck_that_could_not_start_gives_its_reason():
    [run] = read_one(" Platform verification error :\nnvidia-fs driver is not loaded\n").probes
    assert run.facts == {"platform": "failed", "platform_error": "nvidia-fs driver is not loaded"}


def test_two_reports_in_one_file_stay_apart():
    before, after = read_one(GDSCHECK.replace(": Supported", ": Unsupported") + GDSCHECK).probes
    assert (before.facts.get("direct"), after.facts.get("direct")) == (None, "NVMe")
