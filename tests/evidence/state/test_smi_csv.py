import re

import pytest

from nodevet.model.reading import UNTOLD, Why
from tests.evidence.state.saved import MIB, edited, problems, sample, snapshot, told

TEXT = sample("query.csv")
HEADER, *ROWS = TEXT.splitlines(keepends=True)
NOUNITS = re.sub(r"(?<=[0-9]) (W|MiB)", "", TEXT)


def decimal_commas(text):
    return re.sub(r"([0-9])\.([0-9]{2})(?=;| W)", r"\1,\2", text.replace(", ", ";")).replace(
        "144,03", "144.03"
    )


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(TEXT, id="as printed"),
        pytest.param(NOUNITS, id="nounits"),
        pytest.param(HEADER.replace("_", " ").title() + "".join(ROWS), id="retyped header"),
        pytest.param(TEXT.replace(", ", "\t"), id="tabs"),
        pytest.param(decimal_commas(NOUNITS), id="semicolons and decimal commas"),
        pytest.param(
            NOUNITS.replace(" 46068", '"46,068"').replace("350.00", "350"), id="formatted"
        ),
        pytest.param("".join(f'"{line}"\n' for line in TEXT.splitlines()), id="one column"),
        pytest.param("GPUs of n1,,\n\n" + TEXT.replace("\n", ",,\n,,,\n"), id="title and blanks"),
        pytest.param(
            "$ nvidia-smi --format=csv,noheader --query-gpu="
            + re.sub(r" (\[\w+\]|\[%\])?", "", HEADER)
            + "".join(ROWS),
            id="noheader",
        ),
    ],
)
def test_values(text):
    node = snapshot(text)
    assert (len(node.gpus), node.driver.version) == (2, "550.144.03")
    assert told(node.gpus[0]) == {
        "index": 0,
        "name": "NVIDIA L40S",
        "pci": "0000:21:00.0",
        "temperature_c": 44,
        "power_w": 101.52,
        "power_limit_w": 350,
        "memory_total_bytes": 46068 * MIB,
        "clock_reasons": 4,
        "ecc_uncorrected": 0,
        "pcie_width": 16,
        "pcie_max_width": 16,
    }
    assert node.gpus[0].fan_percent.why is Why.UNSUPPORTED


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("0001, 0", "0048, 0", "gpu.thermal-slowdown"),
        ("0001, 0", "0001, 3", "gpu.ecc-uncorrected"),
        ("31, 33.07 W", "[GPU requires reset], [N/A]", "gpu.lost"),
        ("31, 33.07 W", "[Unknown Error], [Unknown Error]", "gpu.lost"),
        ("16, 16", "16, 4", "pcie.width"),
    ],
)
def test_faults(old, new, rule):
    assert problems(edited("query.csv", old, new)) == [(rule, "GPU 1")]


def test_remapped_rows_query():
    text = "gpu_bus_id, remapped_rows.pending, remapped_rows.failure\n00000000:21:00.0, 1, 0\n"
    assert problems(text) == [("gpu.remap-pending", "GPU 0000:21:00.0")]


def test_a_loop_gives_the_last_sample():
    text = TEXT * 3 + ROWS[0].replace(" 44,", " 47,")
    assert [gpu.temperature_c for gpu in snapshot(text).gpus] == [47, 31]


def test_a_slowdown_in_the_middle_of_a_loop_is_kept():
    text = TEXT + ROWS[0].replace("0004,", "0088,") + "".join(ROWS)
    assert problems(text) == [("gpu.power-brake", "GPU 0")]
    assert snapshot(text).gpus[0].cite("clock_reasons") == "saved:4"


def test_a_last_value_with_no_line_end_counts_unless_it_may_be_cut():
    assert snapshot(TEXT.removesuffix("16\n") + "4").gpus[1].pcie_width == 4
    node = snapshot(TEXT.removesuffix("6\n"))
    assert node.gpus[1].pcie_width.why is Why.ABSENT
    assert node.inputs[0].incomplete == "its last value may be cut"


def test_a_loop_with_only_timestamps():
    rows = [
        f"2025/03/04 09:00:{s:02}.{gpu}05, {40 + s + gpu}\n" for s in range(30) for gpu in (0, 1)
    ]
    gpus = snapshot("timestamp, temperature.gpu\n" + "".join(rows)).gpus
    assert [gpu.temperature_c for gpu in gpus] == [69, 70]


def test_a_row_that_does_not_fit_is_reported_and_not_guessed_at():
    node = snapshot(edited("query.csv", "33.07 W", "33,07 W"))
    assert len(node.gpus) == 1
    assert node.inputs[0].incomplete == "line 3 has 14 fields, and the header 13"


def test_a_list_of_processes_is_no_list_of_gpus():
    assert (
        snapshot("gpu_bus_id, pid, used_gpu_memory [MiB]\n00000000:21:00.0, 77, 9 MiB\n").gpus
        == UNTOLD
    )
