"""The table of fuzz targets. A new parser gets a row here."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from benchmarks.fuzz import drivers, seeds
from nodevet.agent.capture.vpd import Vpd, format_vpd
from nodevet.agent.saved import bundle
from nodevet.model.errors import InputError
from tests.rig import dcgmi


class Target(NamedTuple):
    name: str
    drive: Callable[[bytes], None]
    made: Callable[[], list[bytes]] = list  # Seeds besides those of its name in samples.toml.

    def seeds(self) -> list[bytes]:
        return [*seeds.written(self.name), *self.made()]

    def run(self, data: bytes) -> None:
        """Raises only for a bug: to refuse an input is sound."""
        with suppress(InputError):
            self.drive(data)


def _sampled(name: str, pattern: str) -> Target:
    return Target(name, drivers.saved_text, partial(seeds.sample_files, pattern))


def _dcgm(layout: Callable[..., str]) -> list[bytes]:
    failures = {1: (58, "A serious memory mismatch was detected on GPU 1 during this run.")}
    return [layout(version, 2, failures).encode() for version in (2, 3, 4)]


def _several_at_once() -> list[bytes]:
    """Their accounts of one node have to be merged."""
    names = ("list.txt", "table.txt", "topo.txt", "lspci-tv.txt", "nccl.xml", "ibstat.txt")
    texts = [text for name in names for text in seeds.sample_files(name)]
    texts += [*seeds.written("log"), *seeds.written("p2p-sample")]
    return [b"\n".join(texts[at : at + 3]) for at in range(len(texts) - 2)]


_TABLE = (
    _sampled("smi-table", "table*.txt"),
    Target("smi-messages", drivers.saved_text),
    _sampled("smi-query", "query.txt"),
    _sampled("smi-xml", "query.xml"),
    _sampled("smi-csv", "query.csv"),
    _sampled("smi-nvlink", "nvlink-*.txt"),
    _sampled("smi-list", "list.txt"),
    _sampled("smi-topo", "topo.txt"),
    _sampled("ibstat", "ibstat.txt"),
    _sampled("ibstatus", "ibstatus.txt"),
    _sampled("ibv-devinfo", "ibv_devinfo.txt"),
    _sampled("lspci-listing", "lspci-vv.txt"),
    _sampled("lspci-tree", "lspci-tv.txt"),
    _sampled("hwloc-xml", "hwloc.xml"),
    _sampled("nccl-xml", "nccl.xml"),
    Target("ipmitool", drivers.saved_text),
    Target("nvbandwidth-text", drivers.saved_text),
    Target("nvbandwidth-json", drivers.saved_text),
    Target("p2p-sample", drivers.saved_text),
    Target("nccl-tests", drivers.saved_text),
    Target("nccl-json", drivers.saved_text),
    Target("perftest", drivers.saved_text),
    Target("perftest-json", drivers.saved_text),
    Target("dcgm-json", drivers.saved_text, partial(_dcgm, dcgmi.as_json)),
    Target("dcgm-table", drivers.saved_text, partial(_dcgm, dcgmi.as_table)),
    _sampled("gdsio", "gdsio.txt"),
    _sampled("gdscheck", "gdscheck.txt"),
    Target("merged", drivers.saved_text, _several_at_once),
    Target("log", drivers.saved_log),
    Target("log-wrappers", drivers.saved_log),
    Target("log-journal", drivers.saved_log),
    Target("host-labels", drivers.saved_log),
    Target("bug-report", drivers.saved_log),
    Target("encodings", drivers.saved_log, seeds.encoded),
    Target("kmsg", drivers.kmsg),
    Target("journalctl", drivers.journal_lines, lambda: seeds.written("log-journal")[:1]),
    Target("tar", drivers.archive, seeds.tars),
    Target("zip", drivers.archive, seeds.zips),
    Target("capture", drivers.archive, seeds.captures),
    Target(
        "capture-snapshot",
        drivers.captured_snapshot,
        lambda: [seeds.capture_files()[bundle.SNAPSHOT]],
    ),
    Target("capture-log", drivers.captured_log, lambda: [seeds.capture_files()[bundle.LOG]]),
    Target("capture-history", drivers.captured_history, seeds.histories),
    Target("config", drivers.config, seeds.thresholds),
    Target("baseline", drivers.baseline, seeds.baselines),
    Target("gres-conf", drivers.gres_conf),
    Target("cufile", drivers.cufile),
    Target("mount-table", drivers.mount_table, seeds.mount_tables),
    Target("sysfs", drivers.sysfs, seeds.sysfs),
    Target("vpd", drivers.vpd, lambda: [format_vpd(Vpd("ConnectX-7", {"PN": "X", "SN": "1"}))]),
    Target("times", drivers.times),
    Target("cpu-lists", drivers.cpu_lists),
    Target("gpu-lists", drivers.gpu_lists),
    Target("node-sets", drivers.node_sets),
    Target("fleet-report", drivers.fleet_reports, lambda: [seeds.fleet_report("gpu1")]),
    Target("fleet-transcript", drivers.fleet_reports, seeds.fleet_transcripts),
    Target("scontrol", drivers.scontrol),
)
TARGETS = {target.name: target for target in _TABLE}
