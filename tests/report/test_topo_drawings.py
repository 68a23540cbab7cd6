from itertools import combinations
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from nodevet.checks.engine import judge
from nodevet.model.findings import Action, Finding, Severity, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.rdma import Nic
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Snapshot
from nodevet.model.wiring import StatedWiring
from nodevet.report.page import Page
from nodevet.report.topo_layout import lay_out
from nodevet.report.topo_matrix import write_matrix
from nodevet.report.topo_outline import outline
from nodevet.report.topo_svg import as_svg
from nodevet.report.topo_tree import ASCII, write_tree
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import scenario_names
from nodevet.topology.graph import Graph

SIXTEEN = {"gpus": 16, "nvswitches": 12, "nested_switches": 2, "nvme": 8}
SHAPES = [*((name, {}) for name in scenario_names()), ("hgx-a100", SIXTEEN)]
SVG = "{http://www.w3.org/2000/svg}"


def judged(node, *findings):
    """`findings` stand in for the node's own."""
    snapshot = node.world.snapshot
    report = judge(snapshot, Settings())
    return Graph(snapshot), replace(report, findings=findings or report.findings)


def finding(device, pci=None, summary="it is broken"):
    facts = {"summary": summary, "evidence": (), "action": Action.NONE, "advice": ""}
    return Finding(rule="some.rule", severity=Severity.FAIL, subject=Subject(device, pci), **facts)


def tree(graph, report):
    page = Page(80)
    write_tree(page, graph, report, ASCII)
    return str(page).splitlines()


def matrix(graph, report):
    page = Page(80)
    write_matrix(page, graph, report)
    return str(page).splitlines()


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def marked(lines):
    """The line above the only mark."""
    [at] = (n for n, line in enumerate(lines) if "FAIL[" in line)
    return lines[at - 1]


@pytest.mark.parametrize(("base", "shape"), SHAPES)
def test_every_part_is_drawn_once_within_80_columns(rig, base, shape):
    graph, report = judged(rig(base, **shape))
    lines, drawn = tree(graph, report), texts(as_svg(graph, report))
    for part in graph.parts:
        assert (
            sum(f"- {part.label.split()[0]} " in line and part.pci in line for line in lines) == 1
        )
        assert drawn.count(part.pci) == 1
    assert max(map(len, [*lines, *matrix(graph, report)])) <= 80
    assert not [text for text in drawn if text.endswith("…")]


@pytest.mark.parametrize(("base", "shape"), SHAPES)
def test_no_boxes_overlap_and_all_lie_on_the_page(rig, base, shape):
    graph, report = judged(rig(base, **shape))
    boxes = [each.box for each in lay_out(outline(graph, ()).children, 0, 0)]
    for a, b in combinations(boxes, 2):
        assert a.right <= b.x or b.right <= a.x or a.bottom <= b.y or b.bottom <= a.y
    svg = ElementTree.fromstring(as_svg(graph, report))
    for box in svg.iter(f"{SVG}rect"):
        for start, size in (("x", "width"), ("y", "height")):
            assert 0 <= float(box.get(start, 0)) <= float(svg.get(size)) - float(box.get(size))


def test_sixteen_gpus_fold_to_the_shape_of_a_slide(rig):
    svg = ElementTree.fromstring(as_svg(*judged(rig("hgx-a100", **SIXTEEN))))
    assert 1 < int(svg.get("width")) / int(svg.get("height")) < 2


def test_a_narrow_uplink_is_marked_on_its_switch(node):
    graph, report = judged(node.set("gpu 3 uplink", width=4))
    [uplink] = graph.pci.uplinks(node.address(3))
    assert (
        marked(tree(graph, report)).split()[-8:] == f"switch {uplink} Gen5 x4 16 of 63 GB/s".split()
    )
    drawn = texts(as_svg(graph, report))
    assert (drawn.count("FAIL 1"), drawn.count("16 of 63 GB/s")) == (2, 1)


@pytest.mark.parametrize(
    ("device", "above"),
    [("GPU 6", "GPU 6 "), ("mlx5_2:1", "mlx5_2 "), ("NUMA 1", "NUMA 1:"), ("driver", "Elsewhere")],
)
def test_a_finding_with_no_address_is_placed_by_name(node, device, above):
    assert above in marked(tree(*judged(node, finding(device))))


def test_a_downstream_ports_finding_is_marked_on_its_device_and_names_the_port(node):
    port = Graph(node.world.snapshot).pci.ancestors(node.address(1))[0]
    lines = tree(*judged(node, finding(f"PCIe bridge {port}", port)))
    assert "GPU 1 " in marked(lines)
    assert any(f"FAIL[some.rule]: PCIe bridge {port}: it is broken" in line for line in lines)


def test_an_empty_slot_is_drawn_if_it_has_a_finding(node):
    port = Graph(node.world.snapshot).pci.ancestors(node.address(1))[0]
    graph, report = judged(node.change("gpu 1", remove=True), finding("slot 4", port))
    assert f"empty port {port}" in marked(tree(graph, report))
    assert port in texts(as_svg(graph, report))
    families = ([c.title for c in b.children] for b in outline(graph, report.findings).walk())
    assert ["mlx5_1", "empty port"] in families


def test_an_adapter_with_no_rdma_device_is_still_drawn(node):
    address = node.world.snapshot.nics[2].pci
    assert any(
        f"NIC {address}" in line for line in tree(*judged(node.change("nic mlx5_2", unlist=True)))
    )


def test_a_bus_alone_draws_each_adapter_once(node):
    snapshot = Snapshot(pci=node.world.snapshot.pci)
    lines = tree(Graph(snapshot), judge(snapshot, Settings()))
    assert sum("- NIC 0000:" in line for line in lines) == 8


def test_a_nic_known_only_from_a_matrix_hangs_from_its_gpus_switch(node):
    wiring = StatedWiring(paths=(("GPU 1", "ib7", "PIX"),))
    snapshot = Snapshot(pci=node.world.snapshot.pci, nics=(Nic(name="ib7"),), wiring=wiring)
    families = ([c.title for c in b.children] for b in outline(Graph(snapshot), ()).walk())
    assert ["GPU 1", "ib7"] in families


@pytest.mark.parametrize(("why", "has_link"), [(Why.LOST, False), (Why.DENIED, True)])
def test_a_gpu_that_gives_no_readings_says_why(node, why, has_link):
    snapshot = node.world.snapshot
    silent = Gpu(index=0, pci=node.address(0), trouble=Missing(why, "no answer"))
    snapshot = replace(snapshot, gpus=(silent, *snapshot.gpus[1:]))
    graph, report = Graph(snapshot), judge(snapshot, Settings())
    [line] = (line for line in tree(graph, report) if "- GPU 0 " in line)
    assert (f"({why.value})" in line, "GB/s" in line) == (True, has_link)
    assert why.value in texts(as_svg(graph, report))


def test_evidence_of_nics_alone_does_not_claim_that_there_is_no_gpu(node):
    snapshot = Snapshot(nics=node.world.snapshot.nics)
    assert tree(Graph(snapshot), judge(snapshot, Settings()))[0].endswith("evidence: 8 NICs")


def test_an_idle_link_is_starred_and_explained(node):
    lines = tree(*judged(node.set("gpu 0 pci", generation=1).set("gpu 0", utilization_percent=0)))
    assert any("GPU 0 " in line and line.endswith("Gen5* x16 63 GB/s") for line in lines)
    assert any(line.startswith("* idle") for line in lines)


def test_a_dead_mesh_link_is_named_and_drawn(rig):
    node = rig("cube-mesh-p100")
    link = next(n for n in node.world.snapshot.gpus[1].nvlinks if n.far_pci == node.address(5))
    graph, report = judged(node.set(f"gpu 1 link {link.index}", state="down"))
    assert any(
        line.startswith("  GPU 1:") and "1 link DOWN to GPU 5" in line
        for line in tree(graph, report)
    )
    assert "1-5: down" in texts(as_svg(graph, report))


def test_a_superchip_shows_c2c_and_memory_without_cpus(rig):
    lines = tree(*judged(rig("gb200").set("gpu 3 c2c 0", up=False)))
    assert "NUMA 2-5: no CPUs, 720 GiB" in lines
    assert {"  GPU 0-2: 5 links, 224 GB/s", "  GPU 3: 4 of 5 links, 179 GB/s"} < set(lines)


def test_the_matrix_gives_paths_and_the_narrowest_hop_to_the_nearest_nic(rig):
    node = rig("pcie-h100").set("nic mlx5_1 pci", width=4)
    rows = [" ".join(line.split()) for line in matrix(*judged(node))]
    assert {"GPU0 X NV12 SYS SYS", "mlx5_1 SYS SYS NODE NODE"} < set(rows)
    assert {
        "GPU0 0 0-15 mlx5_0 NODE 63 GB/s",
        "GPU2 1 16-31 mlx5_1 NODE 16 of 63 GB/s at mlx5_1",
    } < set(rows)


def test_outside_text_stays_text(rig):
    hostile = "<script>&\x1b[2J\x00\uffff\ud800"
    graph, report = judged(rig(hostname=hostile), finding(hostile, summary=hostile))
    svg = as_svg(graph, report)
    tags = {each.tag.removeprefix(SVG) for each in ElementTree.fromstring(svg).iter()}
    assert tags == {"svg", "title", "g", "rect", "polyline", "text"}
    assert texts(svg)[0].startswith("<script>&\\x1b")
    assert svg.isascii()
    assert "\x1b" not in "".join([*tree(graph, report), *matrix(graph, report)])


def test_a_long_list_of_faults_is_cut_and_says_so(node):
    drawn = texts(as_svg(*judged(node, *(finding("GPU 0", summary=f"{n}") for n in range(15)))))
    assert {"FAIL 1,2+", "FAIL 12", "and 3 more, which nodevet check lists"} < set(drawn)
