"""Takes captures of simulated nodes, and looks inside them."""

import io
import itertools
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor

from tests.rig import command

_numbers = itertools.count()


def _remap(node):
    node.set("gpu 3", remap_failed=True, rows_remapped_uncorrectable=8).xid(3, 64)
    return "gpu.remap-failed", ()


def _lost(node):
    node.log("gpu 3", "NVRM: GPU {pci}: GPU serial number is 1650123456789.")
    node.xid(3, 79, "GPU has fallen off the bus.").change("gpu 3", call="*", answer="GPU_IS_LOST")
    return "gpu.lost", ()


def _hung(node):
    node.change("gpu 5", call="nvmlDeviceGetPowerUsage", answer="block")
    return "gpu.hung", ("--timeout", "4")


def _fabric(node):
    node.set("nic mlx5_2 port 1", state="Down", physical_state="Polling").set("gpu 2 pci", width=8)
    return "ib.port-down", ()


def _no_driver(node):
    node.set("driver", state="not-loaded")
    return "driver.broken", ()


# Each gives the rule that must fire, and the options to read the node with.
FAULTS = {
    "healthy": lambda node: (None, ()),
    "remap": _remap,
    "lost": _lost,
    "hung": _hung,
    "fabric": _fabric,
    "no driver": _no_driver,
}


def write(node, path, content):
    target = node.write() / path
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def capture(node, *arguments):
    """The bundle, and the summary that was printed."""
    bundle = node.folder / f"capture{next(_numbers)}.tar.gz"
    result = node.run("capture", "-o", bundle, *arguments)
    assert result.returncode == 0, result.stderr
    return bundle, result.stdout


def check_and_capture(node, *arguments, options=()):
    """Both at once, since each waits out the timeout on a node that hangs."""
    shared, env = ("--root", node.root, *arguments), node.environment()
    bundle = node.folder / f"capture{next(_numbers)}.tar.gz"
    with ThreadPoolExecutor() as pool:
        live = pool.submit(command.check, *shared, env=env)
        result = command.run("capture", "-o", bundle, *shared, *options, env=env)
    assert result.returncode == 0, result.stderr
    return live.result(), bundle


def members_of(bundle):
    with tarfile.open(bundle) as archive:
        files = (info for info in archive if info.isfile())
        return {info.name.partition("/")[2]: archive.extractfile(info).read() for info in files}


def repack(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def outcome(checked):
    findings = [(f["rule"], f["severity"], f["device"], f["summary"]) for f in checked.findings]
    events = [(e["kind"], e["code"], e["pci"], e["count"]) for e in checked.json["events"]]
    report = checked.json
    return checked.verdict, findings, events, report["rules"], report["inventory"]


def judgement(report):
    """All of a report but when it was made, what was read and how long a call was stuck."""
    kept = {key: value for key, value in report.items() if key not in ("time", "inputs")}
    return re.sub(r"[0-9.]+ s\b", "N s", repr(kept))
