import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.model.findings import Severity
from nodevet.model.pci import Role
from nodevet.rules.profiles import load_profile, platform_names
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import Change, load_scenario, scenario_names
from nodevet.sim.world import World
from tests.rig.command import run

SCENARIOS = {name: name for name in platform_names()} | {"hgx-8": "hgx-h100", "hgx-4": "hgx-h100-4"}
SIMULATED = [name for name in platform_names() if SCENARIOS[name] in scenario_names()]
each_platform = pytest.mark.parametrize("platform", SIMULATED)


def world_of(platform):
    return World(load_scenario(SCENARIOS[platform]))


def judged(world):
    return judge(snapshot_of(world, now=1e9), Settings())


def problems(report):
    return [finding for finding in report.findings if finding.severity is not Severity.INFO]


@each_platform
def test_a_healthy_node_is_recognised_and_passes(platform):
    report = judged(world_of(platform))
    assert (report.profile, report.verdict.value) == (platform, "pass")


@pytest.mark.parametrize("platform", platform_names())
def test_a_profile_loads_and_cites_its_source(platform):
    assert load_profile(platform, "test").source


@each_platform
def test_a_narrow_or_dead_link_fails(platform):
    world = world_of(platform)
    if world.snapshot.gpus[0].pcie_width > 1:
        # With every GPU narrow, only a profile can tell.
        gpus = "*" if load_profile(platform, "test").expect.pcie_width else "0"
        world.apply(Change(part=f"gpu {gpus} pci", set={"width": 8}))
    else:
        world.apply(Change(part="gpu 0 c2c 0", set={"up": False}))
    assert judged(world).verdict.value == "fail"


def removals(platform):
    """Each link and device that the profile expects, with a test of how it is named."""
    node, expect = world_of(platform).snapshot, load_profile(platform, "test").expect
    labels = {gpu.pci: gpu.label for gpu in node.gpus}
    parents = {device.address: device.parent for device in node.pci}
    homes = {device.address: device.numa_node for device in node.pci}
    found = []
    for gpu in node.gpus:
        # Cards have no module number, and a node with its only GPU gone has no model to go by.
        is_card = platform.startswith("dell-r760xa")
        name = f"GPU on NUMA node {homes[gpu.pci]}" if is_card else f"GPU module {gpu.module_id}"
        found += [(f"gpu {gpu.index}", name, None)] if len(node.gpus) > 1 else []
        for link in (link for link in gpu.nvlinks if link.is_up):
            ends = sorted(filter(None, (gpu.label, labels.get(link.far_pci))))
            found.append((f"gpu {gpu.index} link {link.index}", " to ".join(ends), None))
    switches = [device for device in node.pci if device.role is Role.NVSWITCH]
    found += [(f"nvswitch {n}", "NVSwitch", None) for n in range(len(switches))]
    for nic in node.nics[: expect.rail_adapters or 0]:
        beside = [
            g.label for g in node.gpus if parents[parents[g.pci]] == parents[parents[nic.pci]]
        ]
        found.append((f"nic {nic.name}", f"adapter beside {', '.join(beside)}", parents[nic.pci]))
    # A guest's flat bus leaves only a gap in the names, and the last name leaves none.
    for nic in node.nics[: expect.active_ports or 0]:
        found.append((f"nic {nic.name}", "node" if nic is node.nics[-1] else nic.name, None))
    return found


@pytest.mark.parametrize("platform", [name for name in SIMULATED if name != "gh200"])
@settings(max_examples=12)
@given(data=st.data())
def test_removing_any_one_expected_part_names_exactly_that_part(platform, data):
    kinds = {}
    for removal in removals(platform):
        kinds.setdefault((removal[0].split()[0], "link" in removal[0]), []).append(removal)
    part, name, port = data.draw(st.sampled_from(list(kinds.values())).flatmap(st.sampled_from))
    world = world_of(platform)
    world.apply(Change(part=part, remove=True))
    [finding] = problems(judged(world))
    assert finding.subject.device == name
    assert port in (None, finding.subject.pci)
    assert finding.severity is Severity.FAIL or load_profile(platform, "test").unverified


def test_the_profile_is_not_chosen_by_the_count_being_checked(rig):
    node = rig("dgx-h100")
    for index in range(4):
        node.change(f"gpu {index}", remove=True)
    result = node.check()
    assert (result.json["profile"], result.verdict) == ("dgx-h100", "fail")


def test_an_unverified_expectation_only_warns(rig):
    result = rig("dell-r760xa-h100", wiring="none").check()
    assert result.verdict == "warn"


def test_a_profile_can_be_chosen_overruled_or_left_out(rig):
    node = rig("pcie-h100", gpus=2, nics=0)
    assert node.check().json["profile"] is None
    assert node.check("--profile", "hgx-4").verdict == "fail"
    assert (
        node.check("--profile", "hgx-4", *node.config("[expect]\ngpus = 2")).status("gpu.count")
        == "pass"
    )
    assert node.check(*node.config('profile = "hgx-4"')).verdict == "fail"
    assert rig("dgx-h100").check("--profile", "none").json["profile"] is None


def test_a_profile_from_a_file(node, tmp_path):
    (tmp_path / "site.toml").write_text('[expect]\nnvlink_wiring = "cube-mesh"\ngpus = 8')
    assert node.check("--profile", tmp_path / "site.toml").problems == [
        ("nvlink.graph", "fail", "NVLink")
    ]


def test_a_misspelt_profile_gets_the_nearest_name():
    result = run("check", "--profile", "dgx-h10")
    assert result.returncode == 2
    assert "did you mean dgx-h100?" in result.stderr


def test_a_missing_socket_fails(rig):
    node = rig("dgx-a100")
    assert node.check().status("host.sockets") == "pass"
    assert node.set("numa *", socket=0).check("--only", "host.*").problems == [
        ("host.sockets", "fail", "host")
    ]


def test_a_gb200_tray_has_one_clique_and_runs_imex(rig):
    node = rig("gb200").set("gpu *", fabric={"state": "completed", "clique": 7})
    assert node.check().status("nvlink.imex") == "pass"
    assert node.set("host", imex_running=False).check().problems == [
        ("nvlink.imex", "warn", "IMEX")
    ]
    node.set("gpu 2", fabric={"state": "completed", "clique": 8}).set("host", imex_running=True)
    assert node.check().problems == [("nvlink.clique", "fail", "GPU 2")]
