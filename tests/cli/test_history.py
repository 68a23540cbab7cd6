import csv
import json

import pytest

from nodevet.model.metrics import Series
from tests.agent.store.recordings import GPUS, HEAT, SENT, Recording, hours_ago
from tests.rig.command import run

START = hours_ago(3)
RANGE = ("--since", f"@{START:.0f}", "--until", f"@{START + 900:.0f}")


def readings(second):
    return {
        HEAT: 95 if second == 77 else 40,
        Series("gpu.temperature_c", GPUS[1]): 50,
        SENT: 1000 * (second if second < 200 else second - 200),
        Series("chassis.fan_rpm", "host", "=cmd|' /C calc'!A0"): 9000,
        **{Series("nvlink.errors", GPUS[0], f"{n}:crc"): second * (n == 3) for n in range(10)},
    }


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Five minutes, a gap of five, two more, a step back of 30 s, and one more."""
    recording = Recording(tmp_path_factory.mktemp("history") / "nodevet.db", START)
    recording.run(300, readings).wait(300)
    recording.run(120, readings).now -= 30
    db = recording.run(60, readings).stop()
    return lambda *arguments, **options: run("history", "--db", db, *RANGE, *arguments, **options)


def test_a_chart_keeps_a_one_second_spike_and_leaves_the_gap_empty(history):
    text = history("temperature", "--device", "0").stdout
    rows = [line[8:-1] for line in text.splitlines() if line[7:8] in ("┤", "│")]
    assert rows[0].count("•") == 1
    assert "•" + " " * 25 in rows[-1].rstrip()
    assert text.splitlines()[3].split("┤")[0].strip() == "95"
    for words in ("gap: 5 min from", "clock step: from", "GPU 0"):
        assert words in text
    assert "GPU 1" not in text


def test_a_chart_needs_no_unicode(history):
    text = history("gpu.temperature_c", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "+---" in text
    assert "\\u" not in text


def test_many_parts_make_one_line_for_their_device(history):
    [row] = (line for line in history("nvlink.errors").stdout.splitlines() if "GPU 0" in line)
    assert row.split()[2:5] == ["1", "1", "1"]


def test_a_counter_has_no_rate_across_a_reset_a_gap_or_a_step(history):
    document = json.loads(history("ib.sent_bytes", "--json").stdout)
    rates = [point["rate"] for point in document["series"][0]["points"]]
    assert [place for place, rate in enumerate(rates) if rate != 1000] == [0, 200, 300, 420]
    assert {rate for rate in rates if rate != 1000} == {None}
    assert (len(rates), len(document["clock_steps"])) == (480, 1)
    assert "stood still" in document["gaps"][0]["reason"]


def test_a_coarser_step_has_the_extremes(history):
    document = json.loads(history("temperature", "--step", "1m", "--json").stdout)
    assert [each["device"] for each in document["series"]] == ["GPU 0", "GPU 1"]
    minute = document["series"][0]["points"][1]
    assert (minute["min"], minute["max"], minute["span_s"]) == (40, 95, 60)


def test_csv_is_inert_and_shows_the_breaks(history):
    rows = list(csv.DictReader(history("chassis.fan_rpm", "--csv").stdout.splitlines()))
    assert {row["part"][:2] for row in rows} == {"'="}
    breaks = [(place, row["note"].split()[0]) for place, row in enumerate(rows) if not row["value"]]
    assert breaks == [(300, "gap"), (421, "clock")]


def test_a_part_is_picked_by_its_link(history):
    document = json.loads(history("nvlink.errors", "--part", "3", "--json").stdout)
    assert [each["part"] for each in document["series"]] == ["3:crc"]


def test_without_a_metric_it_lists_those_recorded(history):
    names = [line.split()[0] for line in history().stdout.splitlines()]
    assert names == ["gpu.temperature_c", "nvlink.errors", "ib.sent_bytes", "chassis.fan_rpm"]


def test_a_metric_with_no_samples_is_not_recorded(history):
    result = history("gpu.power_w")
    assert (result.returncode, "not recorded" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("gpu.temprature",), "did you mean gpu.temperature_c?"),
        (("temperature", "--device", "7"), "GPU 0"),
        (("temperature", "--since", "1m"), "is later than --until"),
        (("temperature", "--csv", "--json"), "cannot be combined"),
    ],
)
def test_mistakes_are_named(history, arguments, words):
    result = history(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
