"""Real machines' wiring, against model-labelled expectations."""

import json
from xml.etree import ElementTree

import pytest

from nodevet.agent.saved.inputs import read_inputs
from nodevet.checks.engine import judge
from nodevet.evidence.merge import merge
from nodevet.report.topo_outline import outline
from nodevet.report.topo_svg import as_svg
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph
from tests.corpus import cases
from tests.evidence.inside import check, run


def ours(document):
    """In the corpus's terms. It leaves NUMA nodes with no CPUs out of its count."""
    gpus = document["gpus"]
    return {
        "gpus": len(gpus),
        "nics": len(document["nics"]),
        "numa_nodes": sum(node["cpus"] != "" for node in document["numa_nodes"] or ()),
        "nvlinks": document["nvlinks"],
        "nic_path": {str(gpu["index"]): gpu["nic_path"] for gpu in gpus},
        "nearest_nics": {str(gpu["index"]): sorted(gpu["nearest_nics"] or ()) for gpu in gpus},
    }


def assert_as_expected(path, expected):
    drawn = run("topo", "--json", path)
    assert drawn.returncode == 0, drawn.stderr
    found = ours(json.loads(drawn.stdout))
    told = {key: expected[key] for key in found if expected[key] is not None}
    if "nearest_nics" in told:
        told["nearest_nics"] = {gpu: sorted(nics) for gpu, nics in told["nearest_nics"].items()}
    assert {key: found[key] for key in told} == told
    assert found["nvlinks"] == expected["nvlinks"]
    verdicts = {True: ["fail"], False: ["pass", "warn"], None: ["pass", "warn", "fail"]}
    checked = check(path)
    assert checked.verdict in verdicts[expected["node_fault"]], checked.problems


@pytest.mark.parametrize("case", cases("topology/*"))
def test_each_part_is_drawn_once(case):
    [snapshot] = merge(read_inputs([str(case.input)], None))
    graph, report = Graph(snapshot), judge(snapshot, Settings())
    drawn = [branch.part for branch in outline(graph, report.findings).walk()]
    assert all(drawn.count(part) == 1 for part in graph.parts)
    texts = [each.text for each in ElementTree.fromstring(as_svg(graph, report)).iter()]
    assert all(texts.count(gpu.label) == 1 for gpu in graph.gpus)


@pytest.mark.parametrize("case", cases("topology/*"))
def test_graph_and_verdict(case):
    assert_as_expected(case.input, case.expected)


@pytest.mark.parametrize(
    "spaces",
    [lambda text: text.expandtabs(8), lambda text: text.replace("\t", " ")],
    ids=["aligned", "single"],
)
@pytest.mark.parametrize("case", [*cases("topology/smi-*"), *cases("topology/lspci-*")])
def test_tabs_turned_into_spaces(case, spaces, tmp_path):
    pasted = tmp_path / "pasted.txt"
    pasted.write_text(spaces(case.input.read_text()))
    assert_as_expected(pasted, case.expected)
