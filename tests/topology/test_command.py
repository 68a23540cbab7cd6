import json
from itertools import combinations
from xml.etree import ElementTree

import pytest

from tests.rig import command

MATRIX = """\
\tGPU0\tGPU1\tGPU2\tmlx5_0\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV4\tSYS\tPIX\t0-7\t0
GPU1\tNV4\t X \tSYS\tPXB\t0-7\t0
GPU2\tSYS\tSYS\t X \tSYS\t8-15\t1
mlx5_0\tPIX\tPXB\tSYS\t X \t\t

Legend:

  X    = Self
  NV#  = Connection traversing a bonded set of # NVLinks
"""
XID = "Mar  3 04:05:06 {} kernel: NVRM: Xid (PCI:0000:13:00): 13, pid=1, Graphics Exception\n"


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_json_has_the_contracts_shape(node):
    result = node.run("topo", "--json")
    drawn = json.loads(result.stdout)
    gpu, nic = drawn["gpus"][5], drawn["nics"][5]
    assert (result.returncode, drawn["schema"]) == (0, 1)
    keys = ("index", "pci", "numa", "nearest_nics", "nic_path")
    assert [gpu[key] for key in keys] == [5, node.address(5), 1, ["mlx5_5"], "PIX"]
    assert (nic["name"], nic["pci"], nic["numa"]) == ("mlx5_5", node.world.snapshot.nics[5].pci, 1)
    assert drawn["nvlinks"] == {f"{a}-{b}": 18 for a, b in combinations(range(8), 2)}


def test_json_gives_each_pairs_narrowest_hop(node):
    drawn = json.loads(node.set("gpu 3 uplink", width=4).run("topo", "--json").stdout)
    [path] = (p for p in drawn["paths"] if (p["from"], p["to"]) == ("GPU 3", "mlx5_7"))
    [link] = (link for link in drawn["links"] if link["address"] == path["narrowest"])
    assert (path["path"], path["gbs"], link["width"], link["possible_width"]) == (
        "SYS",
        15.75,
        4,
        16,
    )
    assert link["address"] == drawn["gpus"][3]["bridges"][1]


def test_what_a_guest_cannot_see_is_null(rig):
    gpu = json.loads(rig("vm-h100").run("topo", "--json").stdout)["gpus"][0]
    assert (gpu["numa"], gpu["nearest_nics"], gpu["nic_path"]) == (None, None, None)


@pytest.mark.parametrize(
    ("base", "counts"),
    [
        ("cube-mesh-v100", [1] * 8 + [2] * 8),
        ("hgx-b200", [18] * 28),
        ("pcie-h100", [12] * 2),
        ("pcie-t4", []),
    ],
)
def test_nvlinks_are_read_through_nvml(rig, base, counts):
    assert sorted(json.loads(rig(base).run("topo", "--json").stdout)["nvlinks"].values()) == counts


def test_a_faulty_node_is_drawn_and_exits_0(node):
    result = node.set("gpu 2 pci", width=4).run("topo")
    assert (result.returncode, result.stdout[:5]) == (0, "FAIL ")
    assert "16 of 63 GB/s" in result.stdout
    assert "\x1b" not in result.stdout


def test_the_configs_ignored_rules_are_not_marked(node):
    node.set("gpu 2", remap_failed=True)
    config = node.config('version = 1\n[ignore]\nrules = ["gpu.remap-*"]\n')
    assert "FAIL[gpu.remap-failed]" in node.run("topo").stdout
    assert node.run("topo", *config).stdout.startswith("PASS")


def test_a_profile_is_judged_against_as_in_check(rig):
    node = rig("hgx-h100-4")
    drawn = json.loads(node.run("topo", "--json", "--profile", "dgx-h100").stdout)
    assert drawn["verdict"] == "fail"
    assert drawn["findings"] == node.check("--profile", "dgx-h100").findings


@pytest.mark.parametrize("options", [(), ("--matrix",), ("--svg", "-")])
def test_the_demo_says_that_it_is_simulated(options):
    assert "(simulated)" in command.run("topo", "--demo", *options).stdout


@pytest.mark.parametrize(("encoding", "fork"), [("utf-8", "├─ GPU 0"), ("ascii", "|- GPU 0")])
def test_the_tree_suits_the_terminals_encoding_and_fits_80_columns(encoding, fork):
    text = command.run(
        "topo", "--demo", env={"PYTHONIOENCODING": encoding}, encoding=encoding
    ).stdout
    assert fork in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_matrix_alone_is_drawn_as_far_as_it_tells(tmp_path):
    lines = command.run("topo", saved(tmp_path, "topo.txt", MATRIX)).stdout.splitlines()
    tree = [line for line in lines[2:] if "[" not in line]
    start = tree.index("NUMA 0: CPUs 0-7")
    assert tree[start + 1 : start + 6] == [
        "└─ switches (PXB)",
        "   ├─ switch (PIX)",
        "   │  ├─ GPU 0",
        "   │  └─ mlx5_0",
        "   └─ GPU 1",
    ]
    assert "  GPU 0: NV4 to GPU 1" in lines


@pytest.mark.parametrize("text", [XID.format("gpu017"), "a shopping list\n"])
def test_evidence_with_no_wiring_exits_3_and_writes_no_diagram(tmp_path, text):
    result = command.run("topo", saved(tmp_path, "notes.txt", text), "--svg", tmp_path / "n.svg")
    assert (result.returncode, result.stdout) == (3, "")
    assert "notes.txt" in result.stderr
    assert not (tmp_path / "n.svg").exists()


def test_several_hosts_are_drawn_in_turn_but_make_no_one_document(rig):
    roots = [rig("pcie-t4", hostname=name).write() for name in ("left", "right")]
    text = command.run("topo", *roots).stdout
    assert (text.count("left: 4 GPUs"), text.count("right: 4 GPUs")) == (1, 1)
    refused = command.run("topo", "--json", *roots)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "left, right" in refused.stderr


def test_a_diagram_replaces_a_diagram_but_never_the_evidence(tmp_path):
    diagram, evidence = saved(tmp_path, "node.svg", "old"), saved(tmp_path, "topo.txt", MATRIX)
    assert command.run("topo", "--demo", "--svg", diagram).returncode == 0
    assert ElementTree.parse(diagram).getroot().tag.endswith("svg")
    assert command.run("topo", "--demo", "--svg", evidence).returncode == 2
    assert evidence.read_text() == MATRIX


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--json", "--matrix"), "not both"),
        (("--svg", "absent/node.svg"), "cannot write absent/node.svg"),
    ],
)
def test_wrong_usage_names_its_cause(tmp_path, options, cause):
    result = command.run("topo", "--demo", *options, cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr
