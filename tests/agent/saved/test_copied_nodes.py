"""Folders and archives that hold a copy of /sys and /proc."""

import shutil
import tarfile

import pytest

from nodevet.agent.saved.copied_tree import CopiedTree, Link
from nodevet.agent.saved.inputs import read_inputs
from nodevet.model.rdma import PortState
from nodevet.model.reading import UNTOLD, Missing, Why
from tests.agent.saved.archives import read, tar_of, xid_log
from tests.corpus import cases
from tests.evidence.inside import check

PORT = "sys/class/infiniband/mlx5_0/ports/1"


def snapshot_of(path):
    return read_inputs([str(path)], None)[0].snapshot


def packed(node, tmp_path):
    with tarfile.open(tmp_path / "sos.tar.xz", "w:xz") as archive:
        archive.add(node.write(), "sosreport-1")
    return tmp_path / "sos.tar.xz"


@pytest.mark.parametrize("case", [*cases("state/ib-sysfs-*"), *cases("topology/sysfs-*")])
def test_corpus(case):
    checked, expected = check(case.input), case.expected
    for count in ("gpus", "nics", "ib_ports"):
        if expected.get(count) is not None:
            assert checked.json["inventory"][count] == expected[count]
    allowed = {True: ["fail"], False: ["pass", "warn"], None: ["pass", "warn", "fail"]}
    assert checked.verdict in allowed[expected["node_fault"]]


def test_a_healthy_copy_passes(node):
    checked = check(node.write())
    assert (checked.verdict, checked.json["host"]) == ("pass", "sim-node")
    assert (checked.json["inventory"]["gpus"], checked.json["inventory"]["nics"]) == (8, 8)


def test_faults_in_a_copy_are_found_and_cited(node, tmp_path):
    node.set("nic mlx5_2 port 1", state="Down", physical_state="Polling").xid(1, 79)
    node.change("gpu 7", remove=True)
    archive = packed(node, tmp_path)
    for path, place in ((node.root, f"{node.root}/"), (archive, f"{archive}:sosreport-1/")):
        checked = check(path)
        assert {"ib.port-down", "gpu.count"} < {problem[0] for problem in checked.problems}
        source = checked.finding("ib.port-down")["evidence"][0]["source"]
        assert source == f"{place}sys/class/infiniband/mlx5_2/ports/1"
        assert [e["count"] for e in checked.json["events"] if e["code"] == 79] == [1]


def test_since_applies_to_a_copied_ring(node):
    node.xid(1, 79, ago=7200).xid(2, 48, ago=60)
    assert [e["code"] for e in check(node.write(), "--since", "1h").json["events"]] == [48]


def test_devices_picked_out_of_a_node_prove_no_absence(node):
    for entry in (node.write() / "sys/bus/pci/devices").iterdir():
        if entry.name == node.address(7) or "0x0604" in (entry / "class").read_text():
            entry.unlink()
    (node.root / "sys/class/infiniband/mlx5_7").unlink()
    for pid in ("2", "900"):
        shutil.rmtree(node.root / "proc" / pid)
    checked = check(node.root, *node.config("[expect]\ngpus = 8\nactive_ports = 8"))
    assert checked.problems == [("gpu.count", "warn", "node")]


def test_a_whole_process_list_shows_that_the_fabric_manager_is_gone(node):
    node.set("host", fabric_manager_running=False)
    assert snapshot_of(node.write()).host.fabric_manager_running is False
    (node.root / "proc/1/comm").unlink()
    assert snapshot_of(node.root).host.fabric_manager_running == UNTOLD


def test_a_cut_copy_is_complete_in_nothing(node, tmp_path):
    archive = packed(node, tmp_path)
    assert snapshot_of(archive).complete == {"pci", "nics"}
    archive.write_bytes(archive.read_bytes()[:-20])
    assert snapshot_of(archive).complete == set()


def test_nothing_comes_from_the_reading_machine(node, tmp_path):
    (tmp_path / "outside").write_text("the-reader\n")
    for path, target in (("hostname", tmp_path / "outside"), ("osrelease", "../" * 5 + "outside")):
        (link := node.write() / "proc/sys/kernel" / path).unlink()
        link.symlink_to(target)
        assert link.read_text() == "the-reader\n"
    snapshot = snapshot_of(node.root)
    assert (snapshot.hostname, snapshot.time) == (None, None)
    unread = (snapshot.host.kernel, snapshot.gpus, snapshot.disks[0].free_bytes)
    assert all(isinstance(reading, Missing) for reading in unread)


def test_sys_alone_is_a_copy(node):
    assert len(snapshot_of(node.write() / "sys").nics) == 8


def test_each_root_is_a_host_with_its_own_logs(tmp_path):
    members = {f"{host}/{PORT}/state": b"4: ACTIVE\n" for host in ("a", "b")}
    members |= {"b/var/log/dmesg": xid_log(79), "a/etc/checks/patterns": xid_log(79)}
    (tmp_path / "two.tar").write_bytes(tar_of(members))
    hosts = check(tmp_path / "two.tar").json["hosts"]
    assert {each["host"]: each["verdict"] for each in hosts} == {"a": "pass", "b": "fail"}


def test_hard_links_padding_and_files_that_could_not_be_copied(tmp_path):
    members = {
        f"./{PORT}/state": b"4: ACTIVE\n".ljust(4096, b"\0"),
        f"/{PORT[:-1]}2/state": (tarfile.LNKTYPE, f"./{PORT}/state"),
        f"{PORT}/link_layer": bytes(4096),
        "proc/modules": b"",
    }
    [piece] = read(tmp_path, tar_of(members))
    [nic] = piece.snapshot.nics
    assert [port.state for port in nic.ports] == [PortState.ACTIVE] * 2
    assert isinstance(nic.ports[0].link_layer, Missing)
    assert piece.snapshot.host.modules == UNTOLD


def test_links_resolve_inside_the_tree():
    links = {"up": Link("../../../a/b"), "absolute": Link("/a/b"), "loop": Link("loop")}
    tree = CopiedTree({"a": {"b": {"file": b"1"}, "beside": b"2"}, "links": links})
    assert [tree.text(f"links/{link}/file") for link in ("up", "absolute")] == ["1", "1"]
    assert tree.text("links/up/../beside") == "2"
    assert tree.text("links/loop").why is Why.FAILED
    assert tree.exists("links/loop")
