"""What the fuzzer has found. A pattern that backtracks would need minutes for these long lines."""

import json

import pytest
from msgspec.structs import replace

from benchmarks.fuzz import drivers, seeds
from nodevet.agent.collectors import journal
from nodevet.agent.saved import bundle
from nodevet.agent.saved.copied_node import read_copied_node
from nodevet.agent.saved.copied_tree import CopiedTree
from nodevet.checks.engine import judge
from nodevet.fleet.nodesets import nodes_of
from nodevet.model.cpus import parse_list
from nodevet.model.errors import InputError
from nodevet.report.topo_svg import as_svg
from nodevet.rules.settings import Settings
from nodevet.topology.graph import Graph
from nodevet.topology.pci_tree import PciTree
from tests.evidence.saved import LOST, read, read_one, syslog, unread, xids

LONG = 400_000
[P2P] = (text.decode() for text in seeds.written("p2p-sample"))


def test_a_repeated_message_with_a_long_gap_is_counted():
    line = syslog("Mar  4 10:59:16", f"message repeated 3 times: [ {LOST}{' ' * LONG}x]  ")
    assert [(event.code, event.count) for event in xids(read_one([line]))] == [(79, 3)]


@pytest.mark.parametrize("unit", [" ", "P2P=Enabled Bandwidth "])
def test_a_long_line_before_a_matrix_is_passed_over(unit):
    def figures(text):
        return [run.measurements for run in read_one(text).probes]

    line = unit * (LONG // len(unit)) + "!\n"
    assert figures(P2P.replace("   D\\D", f"{line}   D\\D")) == figures(P2P) != []


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("gpu" + "9" * 5000, "too long"),
        ("gpu[" + "0" * LONG, "too long"),
        ("r[1-9000]n[1-9000]x[1-9000]&r1n1x1", "more than 100,000"),
        (",".join(f"r{n}-[1-99999]" for n in range(9000)), "more than 100,000"),
    ],
    ids=["number", "range", "product", "sum"],
)
def test_a_vast_node_set_is_refused_before_it_is_made(pattern, words):
    with pytest.raises(InputError, match=words):
        nodes_of([pattern], "-w")


def test_a_range_with_too_many_dashes_is_refused():
    with pytest.raises(InputError, match="bad range"):
        nodes_of(["gpu[1-2-3-4-5]"], "-w")


def test_a_large_node_set_is_taken():
    assert len(nodes_of(["r[1-40]n[001-100,200-299]!r1n[001-100],login"], "-w")) == 7901


@pytest.mark.parametrize(
    ("drive", "file", "field"),
    [
        (drivers.captured_log, bundle.LOG, "booted"),
        (drivers.captured_snapshot, bundle.SNAPSHOT, "time"),
        (drivers.captured_snapshot, bundle.SNAPSHOT, "timeout_s"),
    ],
)
def test_a_capture_with_an_impossible_number_is_damaged(drive, file, field):
    document = {**json.loads(seeds.capture_files()[file]), field: 1e300}
    with pytest.raises(InputError, match=f"damaged capture: {file}: {field} is out of range"):
        drive(json.dumps(document).encode())


def banner(hosts):
    return f"{'-' * 15}\n{hosts}\n{'-' * 15}\n"


def test_a_banner_of_many_vast_ranges_is_refused_before_any_is_counted_out():
    hosts = "n" + f"[{','.join(['1-9999'] * 28)}]" * 100
    [snapshot] = read(f"{banner(hosts)}{LOST}\n")
    assert unread(snapshot) == ["refused: it names more than 10,000 hosts"]


def test_many_outputs_of_many_hosts_are_refused():
    [gdscheck] = seeds.sample_files("gdscheck.txt")
    [snapshot] = read(banner("n[1-9999]").encode() + (gdscheck + b"\n") * 30)
    assert unread(snapshot) == ["refused: its hosts gave more than 200,000 outputs in all"]


def test_cpu_ranges_that_overlap_are_counted_once():
    assert parse_list("7,0-65535," * 90_000) == tuple(range(65536))
    assert parse_list("9,2-5,0-3,4") == (0, 1, 2, 3, 4, 5, 9)


def test_thousands_of_messages_are_merged_in_one_pass():
    lines = [f"WARNING: infoROM is corrupted at gpu {n % 4000:04x}:5E:00.0" for n in range(5000)]
    assert len(read_one(lines).gpus) == 4000


def test_72_gpus_with_addresses_of_their_own_are_one_node():
    sheets = [f"GPU 00000000:{n:02X}:00.0\n    Product Name : NVIDIA B200\n" for n in range(72)]
    assert len(read_one("".join(sheets)).gpus) == 72


def test_a_journal_entry_with_an_impossible_time_is_passed_over():
    assert journal._record(b'{"MESSAGE": "NVRM", "__MONOTONIC_TIMESTAMP": %d}' % 10**400) is None
    assert journal._record(b'{"MESSAGE": "NVRM", "__MONOTONIC_TIMESTAMP": 2000000}').uptime_s == 2


def test_a_long_gap_in_a_file_of_error_counts_is_passed_over():
    path = f"sys/bus/pci/devices/{seeds.node().gpus[0].pci}/aer_dev_fatal"
    top = seeds.tree_with({})
    folder = CopiedTree(top)._resolve(path.rpartition("/")[0])
    folder["aer_dev_fatal"] = b"DLP%s!\nTOTAL_ERR_FATAL 3\n" % (b" " * LONG)
    devices = read_copied_node(CopiedTree(top), "", is_cut=False).pci
    assert [each.aer_fatal.total for each in devices if each.aer_fatal.total] == [3]


def test_a_gpu_is_drawn_though_an_adapter_has_the_address_of_its_switch():
    node = seeds.node()
    switch = PciTree(node.pci).ancestors(node.gpus[1].pci)[-1]
    node = replace(node, nics=(replace(node.nics[0], pci=switch),))
    assert "GPU 1" in as_svg(Graph(node), judge(node, Settings()))
