"""What the collectors read is what the simulated hardware holds."""

import random
import shutil
import tarfile

import msgspec
import pytest

from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing
from tests.agent.collectors.snapshots import snapshot_of
from tests.corpus import cases


def plain(value):
    """Without the words that say where a reading came from, or why there is none."""
    if isinstance(value, Missing):
        return None
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return {
            name: plain(each) for name, each in fields.items() if name not in ("source", "cites")
        }
    return [plain(each) for each in value] or None if isinstance(value, tuple) else value


@pytest.mark.parametrize(
    "base", ["hgx-h100", "hgx-a100", "gb200", "cube-mesh-p100", "pcie-t4", "desktop", "vm-h100"]
)
def test_every_reading_arrives_in_the_right_unit(rig, base):
    node = rig(base).set("nic * port 1", sent_bytes=4 << 40) if "h100" in base else rig(base)
    read, truth = snapshot_of(node.root, node.environment()), node.world.snapshot
    if node.scenario.node.wiring == "switch":
        node.set("gpu * link *", far_pci={"missing": "absent"})  # Whole GPUs are not asked.
        truth = node.world.snapshot
    for section in ("driver", "gpus", "nics", "nvme", "memory_controllers", "numa_nodes", "host"):
        assert plain(getattr(read, section)) == plain(getattr(truth, section)), section
    assert [{**plain(device), "name": None} for device in read.pci] == plain(truth.pci)


def test_a_gpus_processes_get_their_name_user_and_binding(node):
    job = {
        "pid": 4242,
        "memory_bytes": 1 << 35,
        "name": "train",
        "cpus": [2, 3],
        "memory_nodes": [0],
    }
    node.set("gpu 1", processes=[job])
    [process] = snapshot_of(node.root, node.environment()).gpus[1].processes
    assert plain(process) == {**job, "user": "trainer", "cpus": [2, 3], "memory_nodes": [0]}


def test_link_readings_are_batched(node):
    node.check()
    functions = [function for gpu, function in node.calls() if gpu == "0"]
    assert functions.count("nvmlDeviceGetFieldValues") == 3
    assert not [function for function in functions if "NvLink" in function]


def test_a_mesh_asks_once_what_each_peer_is(rig):
    node = rig("hgx-h100-4")
    node.check()
    assert node.calls().count(["0", "nvmlDeviceGetNvLinkRemoteDeviceType"]) == 3


def test_a_gpu_with_a_link_down_says_where_the_others_lead(node):
    node.set("gpu 3 link 0", state="down")
    read, truth = snapshot_of(node.root, node.environment()), node.world.snapshot
    assert plain(read.gpus[3].nvlinks[1:]) == plain(truth.gpus[3].nvlinks[1:])


def test_nvlink_5_traffic_is_in_bytes_where_the_payload_is_not_counted(rig):
    node = rig("gb200")
    for payload, wire, count in (("TX", "XMIT", "5000"), ("RX", "RCV", "7000")):
        node.table[0, f"NVLINK_THROUGHPUT_DATA_{payload}:2"] = "!3"
        node.table[0, f"NVLINK_COUNT_{wire}_BYTES:2"] = count
    links = snapshot_of(node.root, node.environment()).gpus[0].nvlinks
    assert [(link.sent_bytes, link.received_bytes) for link in links[1:3]] == [
        (1 << 30, 1 << 30),
        (5000, 7000),
    ]


def test_a_negative_limit_survives_an_unsigned_field(rig):
    node = rig("desktop")
    node.table[0, "TEMPERATURE_SLOWDOWN_TLIMIT:0"] = str((1 << 32) - 2)
    gpus = snapshot_of(node.root, node.environment()).gpus
    assert [gpu.slowdown_margin_c for gpu in gpus] == [-2, -2]


def test_vpd_is_not_read_where_the_nvswitches_are_on_the_bus(node):
    node.set("nic mlx5_0", manages_nvswitches=True)
    assert not snapshot_of(node.root, node.environment()).nics[0].manages_nvswitches


def test_the_adapter_that_manages_nvswitches_is_left_alone(rig):
    node = rig("hgx-b200", far_nics=1, nic_functions=4).set("nic mlx5_33", manages_nvswitches=True)
    managers = [
        nic for nic in snapshot_of(node.root, node.environment()).nics if nic.manages_nvswitches
    ]
    assert [(nic.name, nic.ports) for nic in managers] == [(f"mlx5_{n}", ()) for n in range(32, 36)]


def test_a_hosts_virtual_functions_are_not_counted(node):
    result = node.set("nic mlx5_7 pci", virtual_function=True).check()
    assert result.json["inventory"]["nics"] == 7


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_never_crash_a_reader(rig, seed):
    node, chance = rig("pcie-h100"), random.Random(seed)
    files = sorted(path for path in node.write().rglob("*") if path.is_file())
    junk = [b"", b"\xff\xfe\0", b"N/A (no PMA)\n", b"-1\n", b"9" * 5000, b"4:", "²".encode()]
    for path in chance.sample(files, len(files) // 2):
        path.unlink()
        if chance.random() < 0.8:
            path.write_bytes(chance.choice(junk))
    result = node.check()
    assert "crashed" not in result.stderr + str(result.json["not_checked"])
    assert result.json["inventory"]["gpus"] == 4


def test_an_empty_root_borrows_nothing_from_this_machine(rig):
    node = rig("desktop")
    environment = node.environment()
    shutil.rmtree(node.root)
    node.root.mkdir()
    snapshot = snapshot_of(node.root, environment)
    assert snapshot.hostname is None
    sections = (snapshot.log, snapshot.pci, snapshot.disks, snapshot.nics)
    host = (snapshot.host.cpus, snapshot.host.memory_total_bytes, snapshot.host.memlock_bytes)
    assert all(isinstance(reading, Missing) for reading in (*sections, *host))


@pytest.mark.parametrize("case", [*cases("state/ib-sysfs-*"), *cases("topology/sysfs-*-hca-*")])
def test_real_infiniband_trees(case, tmp_path):
    with tarfile.open(case.input) as archive:
        archive.extractall(
            tmp_path, **({"filter": "tar"} if hasattr(tarfile, "tar_filter") else {})
        )
    ports = [port for nic in snapshot_of(tmp_path).nics for port in nic.ports]
    assert len(ports) == case.expected.get("ib_ports", case.expected.get("nics"))
    assert all(port.state is PortState.ACTIVE and port.rate_gbps >= 40 for port in ports)
    saturated = any(
        dict(p.errors).get("link_downed") == 255 for p in ports if isinstance(p.errors, tuple)
    )
    assert saturated == ("ib-errors" in case.expected.get("faults", ()))
