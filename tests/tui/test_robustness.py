"""Odd text, odd terminals, missing readings, and a feed that fails."""

import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.agent.saved.inputs import read_inputs
from nodevet.checks.engine import judge
from nodevet.evidence.merge import merge
from nodevet.model.errors import InputError
from nodevet.rules.settings import Settings
from nodevet.tui.counters import latest_rate
from nodevet.tui.feeds.saved import SavedFeed
from nodevet.tui.ink import Command, clip, fit, plain, say, width_of
from nodevet.tui.palette import as_ascii
from nodevet.tui.ring import Ring
from nodevet.tui.shown import Shown
from nodevet.tui.views.device import Device
from nodevet.tui.views.fabric import Fabric
from nodevet.tui.views.incidents import Incidents
from nodevet.tui.views.overview import Overview
from nodevet.tui.views.processes import Processes
from nodevet.tui.views.topology import Topology
from tests.corpus import cases
from tests.evidence.state.saved import SAMPLES
from tests.tui.driving import dashboard, piloted
from tests.tui.nodes import NOW, Story, lost_gpu

MARKUP = "[b]x[/]\x1b[2J漢\u202e"
TOUR = [
    *(Command("screen", number) for number in range(6)),
    *(Command("screen", 1), Command("choose"), Command("move", 1), Command("side", 1)),
    *(Command("screen", 3), Command("choose"), Command("copy"), Command("back")),
    *(Command("help"), Command("help"), Command("pause"), Command("live")),
]


async def tour(operator):
    for command in TOUR:
        operator.app.obey(command)
        await operator.app.settled()
        assert "itself failed" not in operator.text
        assert {strip.cell_length for strip in operator.strips} == {operator.app.size.width}
        yield operator.text


def saved(*paths):
    snapshot = merge(read_inputs([str(path) for path in paths], None))[0]
    return SavedFeed(snapshot, judge(snapshot, Settings()))


@piloted
async def test_names_and_log_lines_stay_text():
    line = {"part": "gpu 0", "log": f"NVRM: Xid (PCI:{{card}}): 13, {MARKUP}"}
    async with dashboard(Story(changes=[line], process=MARKUP, hostname="[red]n"), (160, 50)) as op:
        screens = [text async for text in tour(op)]
    assert all("\x1b" not in text and "\u202e" not in text and "[red]n" in text for text in screens)
    assert "Xid 13: [b]x[/]\\x1b[2J" in screens[0]
    assert "[b]x[/]\\x1b[2J漢\\u202e" in screens[5]


@given(st.text(max_size=30), st.integers(0, 40))
def test_any_text_fits_its_cells(text, width):
    assert width_of(clip(say(text), width)) <= width
    assert as_ascii(plain(fit(say(text), width))).isascii()


@piloted
async def test_a_reading_that_was_denied_gives_its_reason_and_no_number():
    denied = {"missing": "denied", "detail": "needs root"}
    changes = [
        {"part": "gpu 2", "set": {"power_w": denied, "sm_clock_mhz": {"missing": "unsupported"}}}
    ]
    async with dashboard(Story(changes=changes)) as operator:
        assert operator.row("GPU 2 ✔ ok 90% 10/80G 52C ? n/a none")
        assert "? needs root: power of GPU 2" in operator.text


@piloted
async def test_a_feed_that_hangs_or_fails_looks_stale_and_keys_still_work():
    class Flaky(Story):
        gate, error = threading.Event(), None

        def frame(self, at=None):
            self.gate.wait()
            if self.error:
                raise self.error
            return super().frame(at)

    feed = Flaky()
    feed.gate.set()
    async with dashboard(feed) as operator:
        feed.gate.clear()
        await operator.pilot.press("3")
        assert "[3 Fabric]" in operator.text
        await operator.sees("has not answered for")
        assert operator.lines[0].startswith(" STALE  sim-node (simulated): was PASS")
        feed.error = InputError("the disk has gone")
        feed.gate.set()
        await operator.sees("Not current: the disk has gone")
        feed.error = None
        await operator.sees(" PASS  sim-node")


@pytest.mark.parametrize("size", [(1, 2), (39, 10), (40, 9), (250, 70)])
@piloted
async def test_any_size_of_terminal(size):
    async with dashboard(lost_gpu(), size) as operator:
        screens = [text async for text in tour(operator)]
    assert all(("FAIL" if size[0] > 4 else "…") in text for text in screens)


@pytest.mark.parametrize(
    ("name", "seen"), [("query.xml", "GPU 0"), ("ibstat.txt", "mlx5_0"), ("table-old.txt", "GPU 0")]
)
@piloted
async def test_saved_evidence_is_one_moment(name, seen):
    async with dashboard(saved(SAMPLES / name)) as operator:
        screens = [text async for text in tour(operator)]
    assert seen in screens[0]
    assert "no past to chart" in screens[4]
    assert "nothing to rewind" in screens[-2]


@pytest.mark.parametrize("case", [*cases("state/*"), *cases("topology/*")])
def test_every_screen_draws_real_evidence(case):
    shown = Shown(saved(case.input).frame(), None)
    for view in (Overview(), Topology(), Fabric(), Incidents(), Device(), Processes()):
        for command in (Command("choose"), Command("move", 1), Command("mode")):
            assert 0 < len(view.lines(shown, 80, 20)) <= 20
            view.obey(command, shown)
    text = "\n".join(map(plain, Overview().lines(shown, 160, 60)))
    assert all(finding.summary[:60] in text for finding in shown.problems[:1])


@pytest.mark.parametrize(
    ("values", "rate"),
    [
        ([0] * 5 + [100] * 10 + [300] * 10, 20),  # Read every ten seconds, and held between.
        (list(range(0, 75, 3)), 3),
        ([7] * 25, 0),
        ([0] * 5 + [100] * 20, 0),
        ([7] * 3, None),  # It has not been read twice yet.
        ([900] * 20 + [5] * 5, None),  # A reset.
        ([1] * 24 + [None], None),
    ],
)
def test_rates(values, rate):
    assert latest_rate(range(len(values)), values) == rate


def test_the_ring_thins_its_past_but_keeps_the_moment_of_a_fault():
    well, broken = (lost_gpu().frame(at) for at in (NOW - 600, NOW))
    ring, samples = Ring(), {}
    for second in range(8000):
        frame = broken if second >= 1234 else well
        ring.add(type(frame.snapshot)(time=second), frame.report, (), samples)
    assert ring.frame(1234).report is broken.report
    assert ring.frame(1233).snapshot.time == 1200
    assert ring.frame(7777).snapshot.time == 7777
    ring.add(type(well.snapshot)(time=7000), well.report, (), samples)  # The clock is set back.
    assert ring.frame(None).report is well.report


@pytest.mark.parametrize(
    ("locale", "plain_only"),
    [({"LC_ALL": "C"}, True), ({"LANG": "C"}, True), ({"LANG": "C.UTF-8"}, False)],
)
def test_the_locale_decides_on_ascii(locale, plain_only):
    code = "from nodevet.tui.launch import lacks_unicode as lacks; print(lacks())"
    said = subprocess.check_output([sys.executable, "-c", code], env=locale, text=True)
    assert said.strip() == str(plain_only)
