"""nodevet capture --anonymize."""

import gzip
import ipaddress
import json
import re
import shutil
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.agent.capture.pseudonyms import Pseudonyms
from nodevet.agent.capture.vpd import parse_vpd
from tests.agent.capture.bundles import (
    FAULTS,
    capture,
    check_and_capture,
    members_of,
    outcome,
    write,
)
from tests.evidence.inside import check
from tests.rig.command import run

VPD_FIELDS = b"PN\x0eMCX75310AAS-NESN\x0cMT2243XZ0ABCVU\x10MT2243XZ0ABCMLNXYA\x09ASSET4711RV\x01\0"
VPD = b"\x82\x0a\x00ConnectX-7\x90" + len(VPD_FIELDS).to_bytes(2, "little") + VPD_FIELDS + b"\x78"


def test_no_identifier_is_left_anywhere(rig):
    node = rig(hostname="zebra-17.lab.example.org", link_layer="Ethernet")
    node.set("gpu 1", processes=[{"pid": 4242, "memory_bytes": 1 << 30}])
    node.set("disk /", device="/dev/mapper/rhel_zebra--17-root")
    node.set("host", serial="JXKQPLM")
    gpu = node.world.snapshot.gpus[1]
    node.log("gpu 1", "NVRM: GPU at PCI:{card}: GPU-DEADBEEF-1111-2222-3333-444455556666")
    node.log("gpu 1", "NVRM: GPU Board Serial Number: 1650123456789")
    node.xid(1, 48, f"pid=4242, name=trainer_job, on ZEBRA-17 for {gpu.serial}, /home/carol/run")
    addresses = "b8:3f:d2:11:22:33 10.20.30.40 fd12:3456::77 guid 0x51b0000000000001"
    node.log("nic mlx5_0", f"mlx5_core {{pci}} enxb83fd2112233: TX timeout {addresses}")
    write(node, "sys/class/infiniband/mlx5_0/device/vpd", VPD)
    write(node, "sys/class/infiniband/mlx5_1/device/vpd", b"\x01garbled MT9999XZ0DEF")
    write(node, "sys/class/dmi/id/board_serial", "BRD-00112233")
    write(node, "proc/driver/nvidia/version", "NVRM version: 570.86.15 (dave@buildbox)")
    write(node, f"proc/driver/nvidia/gpus/{gpu.pci}/information", f"GPU UUID: \t {gpu.uuid}")
    write(node, "sys/bus/pci/slots/f00dcafe-0000-1111-2222-333344445555/address", gpu.pci[:-2])
    world = node.world.snapshot
    secrets = [
        *("zebra", "lab.example", "trainer", "carol", "dave", "buildbox", "JXKQPLM", "deadbeef"),
        *("1650123456789", "b8:3f:d2", "b83fd2112233", "10.20.30", "fd12:3456", "51b0000000000001"),
        *("MT2243XZ0ABC", "ASSET4711", "MT9999XZ0DEF", "BRD-00112233", "f00dcafe", "ffff:c000:02"),
        world.boot_id,
        *(name for gpu in world.gpus for name in (gpu.serial, gpu.uuid[4:])),
        *(nic.guid for nic in world.nics),
        *(drive.serial for drive in world.nvme),
    ]

    def found(*options):
        bundle, summary = capture(node, *options)
        everything = gzip.decompress(bundle.read_bytes()).decode("latin-1") + summary
        return bundle, [secret for secret in secrets if secret.lower() in everything.lower()]

    assert found()[1] == secrets
    bundle, left = found("--anonymize")
    assert left == []
    assert bundle.read_bytes()[3:8] == bytes(5)  # gzip's flags and time: no name follows.
    with tarfile.open(bundle) as archive:
        assert {(m.uid, m.gid, m.uname, m.gname) for m in archive} == {(0, 0, "", "")}
    [vpd] = (data for path, data in members_of(bundle).items() if path.endswith("/vpd"))
    assert parse_vpd(vpd).fields["PN"] == "MCX75310AAS-NE"
    assert sum(vpd[:-1]) % 256 == 0
    summary = members_of(bundle)["summary.txt"].decode().splitlines()
    numbered = [line.split()[0] for line in summary if "MCX75310AAS-NE" in line]
    assert numbered == ["part", "mlx5_0"]  # Under its finding, and in the list of adapters.
    assert outcome(check(bundle)) == outcome(node.check())


@pytest.mark.parametrize("fault", ["lost", "hung", "fabric"])
def test_the_findings_stay_the_same(node, fault):
    _, arguments = FAULTS[fault](node)
    live, bundle = check_and_capture(node, *arguments, options=["--anonymize"])
    assert outcome(check(bundle)) == outcome(live)


@pytest.mark.parametrize("name", ["nvidia", "bus", "h100", "13"])
def test_a_host_named_like_hardware_changes_no_finding(rig, name):
    node = rig(hostname=name).log("gpu 0", "NVRM: GPU {pci}: GPU has fallen off the bus.")
    bundle, _ = capture(node, "--anonymize")
    saved = check(bundle, "--since", "9d")
    assert re.fullmatch("host-[0-9a-f]{8}", saved.json["host"])
    assert outcome(saved) == outcome(node.check())


def test_logged_serials_still_match_or_differ(node):
    for index, serial in ((1, node.world.snapshot.gpus[1].serial), (2, "1650123456789")):
        node.log(f"gpu {index}", f"NVRM: GPU {{pci}}: GPU serial number is {serial}.")
        node.xid(index, 64)
    bundle, _ = capture(node, "--anonymize")
    for saved in (check(bundle), check(bundle, "--since", "1d")):
        assert {f["device"]: f["severity"] for f in saved.findings if "64" in f["summary"]} == {
            "GPU 1": "fail",
            "GPU 2": "info",
        }


def test_a_serial_of_zeros_and_a_file_server(node):
    node.set("gpu 1", serial="0" * 13).set("disk /", device="filer9.corp.example:/images")
    node.log("gpu 1", f"NVRM: GPU {{pci}}: GPU serial number is {'0' * 13}.").xid(1, 64)
    bundle, _ = capture(node, "--anonymize")
    assert not re.search(b"filer9|corp.example", gzip.decompress(bundle.read_bytes()))
    assert outcome(check(bundle, "--since", "9d")) == outcome(node.check())


def test_a_port_with_only_a_link_local_gid_is_still_found(rig, tmp_path):
    node = rig(link_layer="Ethernet")
    node.set("nic mlx5_3 port 1", gids=["fe80:0000:0000:0000:ba3f:d2ff:fe11:2233"])
    bundle, _ = capture(node, "--anonymize")
    assert check(bundle).finding("ib.gid")["device"] == "mlx5_3"
    shutil.unpack_archive(bundle, tmp_path / "out")
    assert check(*(tmp_path / "out").glob("*/root")).finding("ib.gid")["device"] == "mlx5_3"


def test_a_gpu_that_the_config_ignores_by_uuid_stays_ignored(node):
    node.set("gpu 3", remap_failed=True, uuid="GPU-abcdef12-0000-4000-8000-000000000004")
    config = node.config('[ignore]\ndevices = ["GPU-abcdef12*", "GPU-fedcba98*", "mlx5_1"]')
    bundle, _ = capture(node, "--anonymize", *config)
    assert not re.search(b"abcdef12|fedcba98", gzip.decompress(bundle.read_bytes()))
    assert check(bundle).json["ignored"] == ["GPU 3", "mlx5_1"]


def test_a_baseline_and_site_rules_travel_without_their_identifiers(rig):
    golden, node = rig(hostname="okapi3"), rig(hostname="zebra17")
    golden.set("gpu 0", serial="1650123456789")
    baseline = golden.folder / "okapi3.toml"
    saved = run("baseline", "save", baseline, "--root", golden.root, env=golden.environment())
    assert saved.returncode == 0
    node.set("nic mlx5_*", firmware="28.39.1002")
    config = node.config(f'profile = "{baseline}"\n[affinity.rails]\ncount = 2\nwithin = "PIX"')
    bundle, _ = capture(node, "--anonymize", *config)
    assert not re.search(b"okapi|zebra|1650123456789", gzip.decompress(bundle.read_bytes()))
    live = node.check(*config)
    assert {"site", "baseline"} <= {finding["rule"].partition(".")[0] for finding in live.findings}
    assert outcome(check(bundle)) == outcome(live)
    assert json.loads(members_of(bundle)["report.json"])["rules"] == live.json["rules"]


def test_stand_ins_agree_within_a_capture_and_never_between_two(node):
    seen = []
    for _ in range(2):
        members = members_of(capture(node, "--anonymize")[0])
        snapshot = json.loads(members["snapshot.json"])
        nic = snapshot["nics"][0]
        assert members["root/proc/sys/kernel/hostname"].decode().strip() == snapshot["hostname"]
        assert nic["ports"][0]["gids"] == [f"fe80:0000:0000:0000:{nic['guid']}"]
        serials = {gpu["serial"] for gpu in snapshot["gpus"]}
        assert len(serials) == 8
        seen.append({snapshot["hostname"], nic["guid"], *serials})
    assert not seen[0] & seen[1]


@pytest.mark.parametrize(
    "text",
    [
        "Xid (PCI:0000:5b:00): 79 at 00000000:5B:00.0, 12:34:56",
        "VBIOS 96.00.74.00.01, NVML 12.570.86.15, firmware version: 226.0.145.0",
        "status 0x0000000000000004 0000:0000:0000:0000 Class::add",
        "sys/devices/pci0000:17/0000:17:01.0/0000:18:00.0",
    ],
)
def test_what_only_looks_like_an_address_is_kept(text):
    assert Pseudonyms().in_text(text) == text


@given(st.lists(st.ip_addresses(), max_size=20, unique=True))
def test_addresses_stay_distinct_and_keep_their_scope(addresses):
    pseudonyms = Pseudonyms()
    stand_ins = [ipaddress.ip_address(pseudonyms.in_text(each.exploded)) for each in addresses]
    assert len(set(stand_ins)) == len(addresses)
    for real, stand_in in zip(addresses, stand_ins, strict=True):
        assert pseudonyms.in_text(f"from {real.exploded}.") == f"from {stand_in.exploded}."
        assert stand_in.exploded.startswith("fe80") == real.exploded.startswith("fe80")
