"""GPUDirect Storage: the rig's files go through the real collectors, and then the rules."""

import pytest
from msgspec.structs import replace

from nodevet.agent.collectors.gds import read_gds
from nodevet.agent.collectors.mounts import read_mounts
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.checks.engine import judge
from nodevet.model.findings import Severity, Status
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Why
from nodevet.model.storage import CuFile
from nodevet.rules.settings import Settings

RULES = [f"gds.{name}" for name in ("driver", "config", "filesystem", "acs", "iommu", "path")]
NO_MODULE = ("gds", {"nvidia_fs": False})
P2PDMA = {"config": {"p2pdma": True}, "nvme_multipath": False, "static_bar1": True}
BOUNCE = "goes through a bounce buffer: "


@pytest.fixture
def node(rig):
    """Two GPUs, on two sockets. The one drive is beside the first."""
    shape = {"gpus": 2, "nics": 2, "nvlinks": 0, "nvswitches": 0, "wiring": "none"}
    return rig("hgx-h100-gds", data_drives=1, cpus_per_socket=1, **shape)


def judged(node, asked=False, **settings):
    tree = DirectoryTree(node.write())
    snapshot = replace(
        node.world.snapshot,
        mounts=list(read_mounts(tree, 10))[-1],
        gds=next(read_gds(tree)),
        probes=(ProbeRun(probe="gds", tool="gdsio"),) * asked,
    )
    return judge(snapshot, Settings(**settings), RULES)


def problems(report):
    serious = (each for each in report.findings if each.severity is not Severity.INFO)
    return [(each.rule, each.severity.value, each.subject.device) for each in serious]


def path(report, mount, gpu="GPU 0"):
    [summary] = (
        each.summary
        for each in report.findings
        if each.rule == "gds.path" and each.subject.device == gpu
        if each.summary.startswith(f"{mount} ")
    )
    return summary.removeprefix(f"{mount} ")


def test_a_node_that_merely_has_it_installed_hears_nothing(node):
    node.set("gds", buffers_mapped=0, hooked=[], config={"force_compat_mode": True})
    report = judged(node.set("nvme nvme1 slot", acs_redirect=True))
    assert (report.findings, report.not_checked) == ((), ())
    assert set(report.statuses.values()) == {Status.NOT_APPLICABLE}
    assert len(problems(judged(node, asked=True))) == 3
    insisting = judged(node, severity={"gds.driver": Severity.FAIL})
    assert ("gds.driver", "fail", "nvidia-fs") in problems(insisting)


def test_a_node_that_is_ready_passes_and_says_how_far_each_gpu_is_when_asked(node):
    report = judged(node)
    assert report.findings == ()
    assert [report.statuses[rule] for rule in RULES[:-1]] == [Status.PASS] * 5
    report = judged(node, asked=True)
    assert problems(report) == []
    assert path(report, "/raid") == "goes direct by nvidia-fs, on one PCIe switch (PIX)"
    assert path(report, "/raid", "GPU 1") == "goes direct by nvidia-fs, across NUMA nodes (SYS)"
    assert path(report, "/home") == f"{BOUNCE}NFS is not mounted over RDMA"


@pytest.mark.parametrize(
    ("changes", "rule", "words"),
    [
        ([NO_MODULE], "driver", f"{BOUNCE}nvidia_fs is not loaded"),
        ([("gds", {"hooked": ["lnet"]})], "driver", "nvme driver has not registered"),
        ([NO_MODULE, ("gds", {"config": {"allow_compat_mode": False}})], "driver", "fails"),
        ([NO_MODULE, ("gds", P2PDMA)], None, "goes direct by P2PDMA"),
        ([NO_MODULE, ("gds", P2PDMA | {"nvme_multipath": True})], "driver", "multipath=N"),
        ([NO_MODULE, ("gds", P2PDMA | {"static_bar1": False})], "driver", "StaticBar1"),
        ([NO_MODULE, ("gds", P2PDMA), ("host", {"kernel": "5.15.0-91"})], "driver", "Linux 6.2"),
        ([("gds", P2PDMA | {"nvme_multipath": True})], None, "goes direct by nvidia-fs"),
        ([("gds", {"config": {"force_compat_mode": True}})], "config", "force_compat_mode"),
        ([("gds", {"config": {"denied": [["mounts", "/raid/"]]}})], "config", "denylist"),
        ([("gds", {"config": {"denied": [["mounts", "/raid2"]]}})], None, "goes direct"),
        ([("mount /raid", {"filesystem": "ext4"})], "filesystem", "data=ordered"),
        ([("mount /raid", {"filesystem": "ext4", "options": ["data=ordered"]})], None, "direct"),
        ([("mount /raid", {"filesystem": "btrfs"})], "filesystem", "no direct path for btrfs"),
        ([("mount /raid", {"layers": ["raid1"]})], "filesystem", "only RAID 0"),
        ([("mount /raid", {"layers": ["raid0"], "drives": ["nvme0", "nvme1"]})], None, "to NODE"),
        ([("mount /raid", {"drives": []})], "filesystem", "not on NVMe"),
        ([("nvme nvme1", {"transport": "tcp"})], "filesystem", "over tcp"),
        ([("nvme nvme1 slot", {"acs_redirect": True})], "acs", "ACS detours"),
        ([("nvme nvme1 root-port", {"acs_redirect": True})], None, "(PIX)"),
        ([("nvme nvme1 pci", {"iommu": "DMA-FQ"})], "iommu", "IOMMU"),
        ([("nvme nvme1 pci", {"iommu": "identity"})], None, "(PIX)"),
        ([("gpu 0", {"name": "NVIDIA GeForce RTX 4090"})], None, f"{BOUNCE}a desktop GPU"),
    ],
)
def test_each_obstacle_is_named_by_one_rule_and_explains_the_path(node, changes, rule, words):
    for part, values in changes:
        node.set(part, **values)
    report = judged(node, asked=True)
    assert {each[:2] for each in problems(report)} == ({(f"gds.{rule}", "warn")} if rule else set())
    assert words in path(report, "/raid")


def test_a_network_filesystem_is_placed_by_the_adapter_that_reaches_its_server(rig):
    node = rig("hgx-h100-gds", data_drives=0, shares=["nfs-rdma", "lustre"])
    report = judged(node.set("gds", hooked=["rpcrdma"]), asked=True)
    assert path(report, "/datasets").endswith("(PIX)")
    assert path(report, "/datasets", "GPU 7").endswith("(SYS)")
    assert path(report, "/scratch") == f"{BOUNCE}the lnet driver has not registered with nvidia_fs"


def test_what_cannot_be_told_is_not_called_direct(node):
    node.set("mount /raid", layers=["device-mapper"])
    report = judged(node.set("nvme nvme1 slot", acs_redirect={"missing": "denied"}), asked=True)
    assert problems(report) == []
    assert not [each for each in report.findings if each.summary.startswith("/raid")]
    assert {"gds.path", "gds.acs", "gds.filesystem"} <= {gap.rule for gap in report.not_checked}


def config_of(folder, content):
    (folder / "etc").mkdir()
    (folder / "etc/cufile.json").write_bytes(content)
    return next(read_gds(DirectoryTree(folder))).config


def test_cufile_json_is_read_with_its_comments(tmp_path):
    text = """\ufeff{ // "force_compat_mode": true, caf\xe9\r
        "logging": {"dir": "//logs/*"}, /* "allow_compat_mode": true, */
        "properties": {"allow_compat_mode": false, "rdma_dev_addr_list": [ ],},
        "blacklist": {"drivers": ["nvme"]} } // the end"""
    expected = CuFile(allow_compat_mode=False, denied=(("drivers", "nvme"),))
    assert config_of(tmp_path, text.encode()) == expected


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b'{"properties": 3}', b'{"denylist": {"mounts": "/"}}', b"[" * 9000, b"\xff\0"],
    ids=range(6),
)
def test_a_malformed_cufile_json_is_no_default(tmp_path, content):
    assert config_of(tmp_path, content).why is Why.FAILED


def test_a_malformed_cufile_json_warns_through_the_command(node):
    result = node.set("gds", config={"missing": "failed"}).check("--only", "gds")
    assert result.problems == [("gds.config", "warn", "cufile.json")]
