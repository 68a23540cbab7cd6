"""Every format as people paste it: reindented, among other text, and cut short."""

import random
import re

import pytest

from nodevet.model.reading import value_or
from tests.evidence.state.saved import SAMPLES, problems, sample, snapshot, told, verdict

NAMES = sorted(path.name for path in SAMPLES.iterdir())
PROSE = "Hello,\nthe job on node 7 died at step 4100, see below.\n\nme@n7:~$ sh collect.sh\n"
EDITS = {
    "no indentation": lambda text: re.sub(r"(?m)^[ \t]+", "", text),
    "single spaces": lambda text: re.sub(r"[ \t]+", " ", text),
    "tabs as spaces": lambda text: text.expandtabs(4),
    "indented": lambda text: re.sub(r"(?m)^", "    ", text),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "in a mail": lambda text: f"{PROSE}{text}me@n7:~$ uptime\nState: 2 users\nThanks\n",
    "no final line end": str.rstrip,
    "twice": lambda text: text * 2,
}
COUNTS = {"ecc_corrected", "ecc_corrected_lifetime", "pcie_replays", "rows_remapped_correctable"}


def readings(text):
    """Each value, by the place of its device and its name."""
    node, found = snapshot(text), {}
    for kind, children in (("gpus", "nvlinks"), ("nics", "ports")):
        for place, part in enumerate(value_or(getattr(node, kind), ())):
            values = told(part)
            for number, child in enumerate(values.pop(children, ())):
                values |= {(number, name): value for name, value in told(child).items()}
            found |= {(kind, place, name): value for name, value in values.items()}
    return found


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", NAMES)
def test_layout_changes_nothing(name, edit):
    expected = readings(sample(name))
    assert expected
    assert readings(EDITS[edit](sample(name))) == expected


def test_each_format_is_found_in_one_long_paste():
    node = snapshot("".join(f"$ step {name}\n{sample(name)}" for name in NAMES))
    apart = [snapshot(sample(name)).inputs[0].format for name in NAMES]
    assert sorted(each.format for each in node.inputs) == sorted(apart)


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_invents_no_fault_and_no_value(name):
    text = sample(name)
    whole = readings(text)
    assert verdict(text) == "pass"
    in_numbers = [match.start() + 1 for match in re.finditer(r"[0-9](?=[0-9.])", text)]
    chance = random.Random(name)
    cuts = {*chance.sample(range(len(text)), 40), *chance.choices(in_numbers, k=30)}
    for cut in cuts:
        assert problems(text[:cut]) == [], cut
        for key, value in readings(text[:cut]).items():
            field = key[2]
            if field in COUNTS:
                assert value <= whole[key], (cut, key)
            elif isinstance(field, tuple) and field[1] == "errors":
                assert set(value) <= set(whole[key]), (cut, key)
            elif field != "fabric" and not (isinstance(field, tuple) and field[1] == "index"):
                assert value == whole[key], (cut, key)


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("table.txt", "| N/A   35C"),
        ("query.txt", "    Remapped Rows"),
        ("query.xml", "<remapped_rows>"),
        ("query.csv", ", 46068 MiB"),
        ("nvlink-status.txt", "\t Link 4"),
        ("nvlink-errors.txt", "\t Link 4: Replay"),
        ("ibstat.txt", "\t\tBase lid"),
        ("ibstatus.txt", "\trate"),
        ("ibv_devinfo.txt", "\t\tport:"),
    ],
)
def test_a_cut_is_reported(name, before):
    text = sample(name).rpartition(before)[0]
    assert snapshot(text).inputs[0].incomplete
    assert verdict(text) == "pass"


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("table.txt", "|   0  NV"),
        ("query.txt", "    Persistence"),
        ("query.xml", "<persistence"),
        ("query.csv", "0, NVIDIA"),
        ("list.txt", "-7c2d"),
        ("ibstat.txt", "\tPort 1"),
        ("ibv_devinfo.txt", "\t\tport:"),
    ],
)
def test_a_cut_before_any_reading_is_unknown(name, before):
    assert verdict(sample(name).partition(before)[0]) == "unknown"


def test_a_count_that_may_be_cut_still_shows_errors_and_says_so():
    [gpu] = snapshot("Volatile\n    DRAM Uncorrectable : 2").gpus
    assert (gpu.ecc_uncorrected, gpu.cite("ecc_uncorrected")) == (
        2,
        "saved:2, at least: the line may be cut",
    )
