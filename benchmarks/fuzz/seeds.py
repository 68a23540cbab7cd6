"""Sound inputs for the fuzzer to start from, and the small node that they are judged on."""

import gzip
import json
import lzma
import os
import re
import tarfile
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nodevet.agent.baseline import write_baseline
from nodevet.agent.capture.gather import Capture
from nodevet.agent.capture.pack import pack
from nodevet.agent.placing.cores import read_cores
from nodevet.agent.saved import bundle
from nodevet.agent.saved.copied_tree import CopiedTree, Folder, Link, put
from nodevet.agent.simulated import snapshot_of
from nodevet.agent.store.export import export_history
from nodevet.checks.remembering import judge_with_history
from nodevet.model.metrics import Series
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_json import dump, report_document
from nodevet.rules.data import packaged_text, tomllib
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import Change, parse_scenario
from nodevet.sim.world import World
from nodevet.topology.gres import GresNode, describe_node
from tests.agent.saved.archives import tar_of, xid_log, zip_of
from tests.agent.store.recordings import Recording, xid
from tests.rig.sysfs import write_tree

NOW = 1_741_100_000.0
MANIFEST = {
    "format": bundle.FORMAT,
    "version": bundle.VERSION,
    "nodevet": "0",
    "time": "",
    "host": "gpu1",
    "anonymized": False,
}
_EVIDENCE = Path(__file__).parents[2] / "tests" / "evidence"
_FILES_IN_A_SEED = 12
_HEADING = re.compile(rb"^==> (.{1,300}) <==\n", re.M)
_CHIP = {"name": "pmbus", "fan1_input": "900", "fan1_min": "1000", "in1_label": "vin"}
_CHIP |= {"in1_input": "230000", "temp1_label": "Inlet", "temp1_input": "23000"}


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nodevet-fuzz-")


def written(target: str) -> list[bytes]:
    samples = tomllib.loads(Path(__file__).with_name("samples.toml").read_text())
    return [text.encode() for text in samples.get(target, ())]


def sample_files(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(_EVIDENCE.glob(f"*/samples/{pattern}"))]


@cache
def _world() -> World:
    small = {"gpus": 2, "nics": 2, "nvswitches": 1, "nvlinks": 2, "cpus_per_socket": 2}
    small |= {"data_drives": 2, "shares": ["nfs", "lustre"]}
    world = World(parse_scenario({"base": "hgx-h100-gds", "node": small}, "fuzz"))
    world.apply(Change(part="gpu 1", log="NVRM: Xid (PCI:{card}): 48, pid=7, name=python3"))
    return world


@cache
def node() -> Snapshot:
    return snapshot_of(_world(), NOW)


@cache
def _node_on_disk() -> dict[str, bytes | Link | None]:
    root = Path(tempfile.mkdtemp(dir=scratch().name), "root")
    write_tree(root, _world(), NOW - 86400)
    found: dict[str, bytes | Link | None] = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            content = path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(root))] = (
                Link(os.readlink(path)) if path.is_symlink() else content
            )
    found |= {f"sys/class/hwmon/hwmon0/{name}": text.encode() for name, text in _CHIP.items()}
    return dict(sorted(found.items()))


def tree_with(files: dict[str, bytes]) -> Folder:
    top: Folder = {}
    for path, entry in {**_node_on_disk(), **files}.items():
        put(top, path, {} if entry is None else entry)
    return top


def split_files(data: bytes) -> dict[str, bytes]:
    """Several files in one input, each under a heading as `tail` prints it."""
    _, *parts = _HEADING.split(data)
    paths = (path.decode(errors="replace") for path in parts[::2])
    return dict(zip(paths, parts[1::2], strict=True))


def sysfs() -> list[bytes]:
    """One file of each kind, a few to a seed."""
    kinds = {
        re.sub(r".*[0-9a-f]:[0-9a-f.]+/|[0-9]+", "", path): b"==> %s <==\n%s\n"
        % (path.encode(), content[:512].removesuffix(b"\n"))
        for path, content in _node_on_disk().items()
        if isinstance(content, bytes)
    }
    files = list(kinds.values())
    starts = range(0, len(files), _FILES_IN_A_SEED)
    return [b"".join(files[at : at + _FILES_IN_A_SEED]) for at in starts]


def mount_tables() -> list[bytes]:
    return [_node_on_disk()["proc/1/mountinfo"]]


@cache
def gres_node() -> GresNode:
    return describe_node(node(), read_cores(CopiedTree(tree_with({}))), False)


def thresholds() -> list[bytes]:
    return [b"[thresholds]\n" + re.sub("#.*", "", packaged_text("thresholds")).encode()]


def baselines() -> list[bytes]:
    write_baseline(str(path := Path(scratch().name, "baseline.toml")), node(), Settings())
    return [path.read_bytes(), packaged_text("platforms/dgx-h100").encode()]


@cache
def capture_files() -> dict[str, bytes]:
    lines = (bundle.LogLine("kmsg", line.uptime_s, line.text) for line in _world().log)
    snapshot = replace(node(), settings=msgspec.to_builtins(Settings(), str_keys=True))
    return {
        bundle.SNAPSHOT: msgspec.json.encode(snapshot),
        bundle.LOG: msgspec.json.encode(bundle.CapturedLog(booted=NOW - 9, lines=tuple(lines))),
    }


def histories() -> list[bytes]:
    recording = Recording(
        Path(tempfile.mkdtemp(dir=scratch().name), "db"), NOW - 300, interval_s=30
    )
    errors = Series("gpu.ecc_corrected", node().gpus[0].uuid)
    labels = {errors.device: "GPU 0"}
    for tick in range(10):
        recording.store.record(recording.now, {errors: tick * 10_000}, labels, recording.steady)
        recording.wait(30)
    recording.log(xid(64))
    recording.open("xid.fault")
    return [msgspec.json.encode(export_history(recording.stop(), NOW))]


def captures() -> list[bytes]:
    report = judge_with_history(node(), Settings(), None, None)
    packed = pack(Capture(node(), bundle.CapturedLog(), {}), report, "summary")
    return [packed, gzip.decompress(packed)]


def tars() -> list[bytes]:
    members = {"n/kern.log": xid_log(79), "n/proc/sys/kernel/hostname": b"gpu1\n"}
    members |= {"n/sys/class/x": (tarfile.SYMTYPE, "../y"), "h": (tarfile.LNKTYPE, "n/kern.log")}
    members |= {"long" * 30: gzip.compress(xid_log(48), mtime=0)}
    return [tar_of(members).rstrip(b"\0") + bytes(1536), tar_of(members, "bz2")]


def zips() -> list[bytes]:
    members = {"a/kern.log": xid_log(79), "a/dev/kmsg": written("kmsg")[0]}
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    return [zip_of({_undated(n, method): c for n, c in members.items()}) for method in methods]


def _undated(name: str, method: int) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)
    info.compress_type = method
    return info


def encoded() -> list[bytes]:
    text = xid_log(79).decode()
    coloured = text.replace("NVRM", "\x1b[31mNVRM\x1b[0m").replace("\n", "\r\n").encode()
    packed = (gzip.compress(xid_log(79), mtime=0), lzma.compress(xid_log(79), preset=0))
    return [text.encode("utf-16"), text.encode("utf-16-be"), coloured, *packed]


@cache
def _report() -> dict[str, object]:
    document = json.loads(dump(report_document(judge_with_history(node(), Settings(), None, None))))
    figures = {"first_read": 5e9, "re_read": 2e10}
    return {**document, "rules": {}, "not_checked": [], "measurements": figures}


def fleet_report(host: str) -> bytes:
    return dump({**_report(), "host": host}).encode() + b"\n"


def fleet_transcripts() -> list[bytes]:
    report = json.dumps({**_report(), "configuration": {}}).encode()
    banner = b"---------------\ngpu[1-3] (3)\n---------------\n"
    return [
        b"gpu1: %s\ngpu2: ssh: connect to host gpu2 port 22: No route to host\n" % report,
        b"%s%s\nclush: gpu[4-5] (2): exited with exit code 255\n" % (banner, report),
        b"gpu1 | CHANGED | rc=0 >>\n%s\ngpu2 | UNREACHABLE! => {\n}\n" % report,
        json.dumps({"rc": 0, "stdout": report.decode()}).encode(),
    ]
