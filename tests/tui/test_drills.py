"""The drills' answers are held to what the real checks conclude."""

import pytest

from nodevet.model.errors import InputError
from nodevet.model.findings import Action, Severity, Verdict
from nodevet.report.page import Page
from nodevet.sim.drill import drill_names, load_drill
from nodevet.sim.live import LiveNode
from nodevet.sim.world import World
from nodevet.tui.drills_evidence import write_evidence
from nodevet.tui.drills_quiz import Answer, debrief, understand_action, understand_part
from nodevet.tui.drills_run import DrillFeed

VARIANTS = [(name, n) for name in drill_names() for n in range(load_drill(name, 0).variants)]
ROUNDS = 5
ONE_OF_A_KIND = {
    *("fabric manager", "storage", "nvidia-fs", "cufile.json", "/raid", "/datasets", "/scratch")
}


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_the_checks_name_the_part_and_the_action_that_the_drill_calls_right(name, variant):
    parts = set()
    for seed in range(variant, ROUNDS * (count := load_drill(name, 0).variants), count):
        drill = load_drill(name, seed)
        if "storage" in name and drill.lesson.part in parts:  # It would be the same node again.
            continue
        feed = DrillFeed(drill, lambda: 1e9)
        assert feed.frame().report.verdict is Verdict.PASS, "the fault has yet to unfold"
        feed.reveal()
        frame = feed.frame()
        worst, *others = frame.report.findings
        assert (worst.subject.device, worst.action) == (drill.lesson.part, drill.lesson.action)
        blamed = {each.subject.device for each in others if each.severity is not Severity.INFO}
        assert blamed <= {drill.lesson.part}
        opened = {each.finding.subject.device for each in frame.incidents}
        assert opened == (set() if worst.severity is Severity.INFO else {drill.lesson.part})
        parts.add(drill.lesson.part)
    assert len(parts) > 1 or parts <= ONE_OF_A_KIND


@pytest.mark.parametrize(("name", "seed"), VARIANTS)
def test_the_same_fault_read_through_nvml_and_sysfs_blames_the_same_part(rig, name, seed):
    drill, node = load_drill(name, seed), rig()
    node.world = World(drill.scenario, drill.unfolded_s)
    if drill.lesson.part == "storage":  # The rig runs no job by itself.
        working = LiveNode(drill.scenario).snapshot(drill.unfolded_s).gpus[0]
        node.set("gpu *", processes=[{"pid": 4242}], memory_used_bytes=working.memory_used_bytes)
        node.set("gpu *", utilization_percent=working.utilization_percent)
    assert node.check().findings[0]["device"] == drill.lesson.part


@pytest.mark.parametrize(("name", "seed"), VARIANTS)
def test_nothing_gives_the_answer_away_before_it_is_asked_for(name, seed):
    drill, clock = load_drill(name, seed), [1e9]
    feed = DrillFeed(drill, lambda: clock[0])
    clock[0] += drill.unfolded_s
    for frame in (feed.frame(), feed.frame(clock[0] - 1)):
        assert (frame.report.findings, frame.incidents, frame.report.statuses) == ((), (), {})
    assert drill.lesson.part not in drill.lesson.alert


@pytest.mark.parametrize(
    ("seed", "words", "part"),
    [
        (0, "GPU 3", "GPU 3"),
        (0, " gpu3\r", "GPU 3"),
        (0, "3", "GPU 3"),
        (0, "00000000:22:00.0", "GPU 3"),
        (0, "39:00.0", "NVSwitch 0000:39:00.0"),
        (0, "NVSwitch 0000:3B:00.0", "NVSwitch 0000:3b:00.0"),
        (0, "Fabric-Manager", "fabric manager"),
        (0, "MLX5_4", "mlx5_4"),
        (2, "2-1", "GPU 1 to GPU 2"),
        (2, "GPU 3 and GPU 0", "GPU 0 to GPU 3"),
    ],
)
def test_a_part_is_understood_however_it_is_spelt(seed, words, part):
    assert understand_part(load_drill("nvlink-topology", seed), words) == part


@pytest.mark.parametrize(
    "words", ["GPU 8", "gpu", "1-2", "mlx5", "ff:00.0", "-", "9" * 900, "1 " * 400]
)
def test_what_names_no_part_is_refused(words):
    with pytest.raises(InputError, match="not one of the parts"):
        understand_part(load_drill("nvlink-topology", 0), words)


def test_an_action_may_be_shortened_while_it_is_unambiguous():
    drill = load_drill("nvlink-topology", 0)
    assert understand_action(drill, "Reset GPU") is Action.RESET_GPU
    assert understand_action(drill, "reb") is Action.REBOOT
    with pytest.raises(InputError) as refusal:
        understand_action(drill, "restart")
    assert refusal.value.help == "say which: restart-app, restart-service"


def test_a_wrong_answer_is_told_why():
    drill = load_drill("xid-fault", 1)
    echo = next(part for part, why in drill.lesson.wrong.items() if "Xid 74" in why)
    part, action, why = debrief(drill, Answer(echo, Action.WATCH))
    assert (part.label, action.label) == ("Wrong", "Wrong")
    assert "Its Xid 74 came later" in part.text
    assert "errors that the hardware has corrected" in action.text
    assert f"{drill.lesson.part} stopped answering" in why.text


@pytest.mark.parametrize(
    ("name", "clues"),
    [
        ("storage-bottleneck", ["ESTALE", "74% of", "81 C", "Gen4 x1", "OST0002 DISCONN", "0x09"]),
        (
            "gpudirect-storage",
            [
                "it: lnet,",
                ".0 on off",
                "data=journal",
                "force_compat_mode=true",
                "3,proto=tcp",
                "x2",
            ],
        ),
    ],
)
def test_the_raw_readings_show_each_storage_fault_and_only_once_it_has_come(name, clues):
    for seed, clue in enumerate(clues):
        drill = load_drill(name, seed)
        pages = Page(200), Page(200)
        for page, at_s in zip(pages, (0, drill.unfolded_s), strict=True):
            write_evidence(page, LiveNode(drill.scenario, seed), at_s)
        assert [clue in " ".join(str(page).split()) for page in pages] == [False, True]
