"""Copies judged on simulated nodes, and with no topology, as saved output gives them."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from nodevet.checks.engine import judge
from nodevet.model.findings import Status
from nodevet.model.probes import Measurement, ProbeRun
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import scenario_names
from tests.corpus import cases
from tests.rig.command import check
from tests.rig.cuda import HOST, healthy_speeds

RULES = ("bandwidth.host", "bandwidth.peer", "bandwidth.path")
NODES = [name for name in scenario_names() if not name.startswith("demo")]


def report(speeds, snapshot=None, **facts):
    """`speeds` holds GB/s by sender and receiver."""

    def measurement(one, other, gbs):
        value = gbs if isinstance(gbs, Missing) else gbs * 1e9
        if HOST in (one, other):
            name = "host_to_device" if one == HOST else "device_to_host"
            return Measurement(name=name, value=value, device=f"GPU {max(one, other)}")
        return Measurement(
            name="peer_to_peer", value=value, device=f"GPU {one}", peer=f"GPU {other}"
        )

    figures = tuple(measurement(*ends, gbs) for ends, gbs in speeds.items())
    run = ProbeRun(probe="gpu", tool="test", measurements=figures, facts=facts)
    result = judge(replace(snapshot or Snapshot(), probes=(run,)), Settings(), RULES)
    assert not [gap for gap in result.not_checked if gap.blinding]
    return result


def problems(*arguments, **facts):
    findings = report(*arguments, **facts).findings
    return [(f.rule.partition(".")[2], f.severity.value, f.subject.device) for f in findings]


def sound(node):
    """With pairs that lack peer access at a speed through the host, as the tools print them."""
    snapshot = node.world.snapshot
    staged = dict.fromkeys(permutations(range(len(snapshot.gpus)), 2), 9)
    return staged | healthy_speeds(snapshot), snapshot


def scaled(speeds, share, chosen):
    return {ends: gbs * share if chosen(ends) else gbs for ends, gbs in speeds.items()}


def peers_only(speeds):
    return {ends: gbs for ends, gbs in speeds.items() if HOST not in ends}


@pytest.mark.parametrize("name", NODES)
def test_no_sound_design_raises_an_alarm_with_or_without_its_topology(rig, name):
    speeds, snapshot = sound(rig(name))
    speeds = {ends: gbs * (1 - hash(ends) % 9 / 100) for ends, gbs in speeds.items()}
    assert problems(speeds, snapshot) == []
    assert report(speeds, snapshot).statuses["bandwidth.path"] is Status.PASS
    assert problems(speeds, gpu_name=snapshot.gpus[0].name) == []


def test_four_gpus_cut_from_a_cube_mesh_are_uneven_by_design():
    double = ({0, 3}, {1, 2}, {2, 3})
    assert problems({p: 48 if set(p) in double else 24 for p in permutations(range(4), 2)}) == []


@pytest.mark.parametrize("count", [3, 4])
def test_one_bridged_pair_among_plain_cards_is_no_fault(count):
    assert (
        problems({p: 275 if set(p) == {0, 1} else 21 for p in permutations(range(count), 2)}) == []
    )


@pytest.mark.parametrize("with_topology", [True, False])
@pytest.mark.parametrize(("share", "severity"), [(0.82, None), (0.78, "warn"), (0.55, "fail")])
@pytest.mark.parametrize(
    ("chosen", "rule", "culprit"),
    [
        (lambda ends: set(ends) == {HOST, 5}, "host", "GPU 5"),
        (lambda ends: set(ends) == {2, 5}, "peer", "GPU 2 and GPU 5"),
        (lambda ends: ends == (5, 2), "peer", "GPU 5 to GPU 2"),
        (lambda ends: 3 in ends and HOST not in ends, "peer", "GPU 3"),
        (lambda ends: ends[1] == 3 and HOST not in ends, "peer", "GPU 3"),
    ],
)
def test_the_one_slow_part_is_named(node, with_topology, share, severity, chosen, rule, culprit):
    speeds, snapshot = sound(node)
    found = problems(scaled(speeds, share, chosen), snapshot if with_topology else None)
    assert found == ([(rule, severity, culprit)] if severity else [])


@pytest.mark.parametrize(("with_topology", "severity"), [(True, "fail"), (False, "warn")])
@pytest.mark.parametrize("name", ["pcie-h100", "cube-mesh-v100"])
def test_a_slow_link_is_found_in_an_uneven_design(rig, name, with_topology, severity):
    speeds, snapshot = sound(rig(name))
    speeds = peers_only(speeds)
    pair = max(speeds, key=speeds.get)
    speeds = scaled(speeds, 0.35, lambda ends: set(ends) == set(pair))
    assert problems(speeds, snapshot if with_topology else None) == [
        ("peer", severity, "GPU {} and GPU {}".format(*sorted(pair)))
    ]


def test_a_slow_gpu_is_found_in_a_cube_mesh_with_no_topology(rig):
    speeds = scaled(peers_only(sound(rig("cube-mesh-v100"))[0]), 0.3, lambda ends: 6 in ends)
    assert problems(speeds) == [("peer", "warn", "GPU 6")]


def test_several_slow_gpus_are_each_named():
    speeds = {p: 37 if {3, 4, 5} & set(p) else 375 for p in permutations(range(8), 2)}
    assert problems(speeds) == [("peer", "fail", f"GPU {n}") for n in (3, 4, 5)]


def test_of_pairs_that_reach_only_each_other_the_one_at_pcie_speed_warns():
    speeds = {(0, 1): 21, (1, 0): 21, (2, 3): 275, (3, 2): 275}
    assert problems(speeds) == [("peer", "warn", "GPU 0 and GPU 1")]


def test_a_narrow_link_is_named_as_the_hop(node):
    [finding] = report(*sound(node.set("gpu 4", pcie_width=8))).findings
    assert (finding.subject.device, finding.action.value) == ("GPU 4", "reseat")
    assert (finding.evidence[-1].seen, finding.evidence[-1].expected) == (
        "GPU 4 at Gen5 x8",
        "Gen5 x16",
    )


def test_gpus_behind_a_narrow_switch_blame_the_switch(rig):
    node = rig("hgx-a100")
    snapshot = node.world.snapshot
    devices = {device.address: device for device in snapshot.pci}
    switch = devices[devices[node.address(0)].parent].parent
    devices[switch] = replace(devices[switch], width=4)
    snapshot = replace(snapshot, pci=tuple(devices.values()))
    assert problems(healthy_speeds(snapshot), snapshot) == [
        ("host", "fail", f"PCIe switch {switch}")
    ]


def test_a_card_in_a_narrow_slot_is_no_sibling(rig):
    snapshot = (node := rig("pcie-h100")).world.snapshot
    devices = {device.address: device for device in snapshot.pci}
    card = devices[node.address(3)]
    devices[card.address] = replace(card, width=8)
    devices[card.parent] = replace(devices[card.parent], width=8, max_width=8)
    snapshot = replace(snapshot, pci=tuple(devices.values()))
    speeds = healthy_speeds(snapshot)
    assert speeds[HOST, 3] < 0.6 * speeds[HOST, 0]
    assert problems(speeds, snapshot) == []


def test_one_of_two_unknown_gpus_only_warns():
    assert problems({(HOST, 0): 25, (HOST, 1): 6}) == [("host", "warn", "GPU 1")]


@pytest.mark.parametrize(("share", "found"), [(0.5, [("path", "warn", "node")]), (0.7, [])])
@pytest.mark.parametrize("to_host", [True, False])
def test_a_node_that_is_slow_throughout_is_held_against_its_links(node, share, found, to_host):
    speeds, snapshot = sound(node)
    assert problems(scaled(speeds, share, lambda e: (HOST in e) == to_host), snapshot) == found


def test_the_model_tells_what_a_board_should_carry():
    speeds = dict.fromkeys(permutations(range(8), 2), 37)
    assert problems(speeds, gpu_name="NVIDIA H100 80GB HBM3") == [("path", "warn", "node")]
    assert problems(speeds, gpu_name="NVIDIA H100 PCIe") == []
    assert report(speeds).statuses["bandwidth.path"] is Status.NOT_CHECKED


def test_a_figure_that_is_missing_is_not_a_pass():
    result = report({(HOST, 0): 25, (HOST, 1): 25, (HOST, 2): Missing(Why.FAILED, "no")})
    assert result.statuses["bandwidth.host"] is Status.NOT_CHECKED


def test_with_no_figures_nothing_is_judged():
    assert set(report({}).statuses.values()) == {Status.NOT_APPLICABLE}


@pytest.mark.parametrize("case", cases("probes/p2p-*"))
def test_a_real_matrix_passes_until_its_fastest_pair_is_slowed(case, tmp_path):
    result = check(case.input)
    assert (result.problems, result.status("bandwidth.peer")) == ([], "pass")
    [run] = result.json["probes"]
    figures = (each for each in run["measurements"] if each["name"] == "peer_to_peer")
    best = max(figures, key=lambda each: each["value"])
    gbs = best["value"] / 1e9
    slowed = tmp_path / "slowed.txt"
    slowed.write_text(case.input.read_text().replace(f"{gbs:.2f}", f"{gbs / 3:6.2f}"))
    [(rule, _, device)] = check(slowed).problems
    assert (rule, device) == ("bandwidth.peer", f"{best['device']} to {best['peer']}")
