"""Gives bytes to one parser, as the command that uses it would. Only InputError may come back."""

import contextlib
import hashlib
import io
import json
import math
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from benchmarks.fuzz import seeds
from benchmarks.fuzz.judging import judge_and_report, require_json
from nodevet.agent.capture.vpd import format_vpd, parse_vpd
from nodevet.agent.collectors import journal
from nodevet.agent.collectors.kernel_log import parse_ring, tally_records
from nodevet.agent.placing.cores import read_cores
from nodevet.agent.placing.cpuset import stated_cpuset
from nodevet.agent.placing.gres_file import read_gres_file
from nodevet.agent.saved import bundle
from nodevet.agent.saved.copied_node import read_copied_node
from nodevet.agent.saved.copied_tree import CopiedTree
from nodevet.agent.saved.inputs import read_inputs
from nodevet.agent.slurm import reason
from nodevet.agent.slurm.scontrol import Scontrol, SlurmError
from nodevet.cli.fleet_files import judge_capture
from nodevet.cli.times import parse_span, parse_time
from nodevet.evidence.kmsg import Record
from nodevet.evidence.merge import merge
from nodevet.evidence.stream import read_stream
from nodevet.fleet import as_html, as_json, as_text, names
from nodevet.fleet.nodesets import nodes_of
from nodevet.fleet.roll import Terms
from nodevet.fleet.saved import read_saved
from nodevet.fleet.summary import summarise
from nodevet.model.cpus import format_list, parse_list, parse_mask
from nodevet.model.errors import InputError
from nodevet.model.reading import Missing
from nodevet.report import placement_gres
from nodevet.report.page import Page
from nodevet.rules.config import load_config
from nodevet.rules.profiles import read_profile
from nodevet.rules.service_config import SlurmConfig
from nodevet.rules.settings import Settings
from nodevet.topology.gres_check import check_gres
from nodevet.topology.gres_conf import parse_gres_conf
from nodevet.topology.placement_gpus import VISIBLE, given_gpus, named_gpus


def _saved(data: bytes, name: str = "gpu1") -> str:
    path = Path(seeds.scratch().name, name)
    path.write_bytes(data)
    return str(path)


def _argument(data: bytes) -> str:
    return data.replace(b"\0", b"").decode(errors="surrogateescape")


def saved_text(data: bytes) -> None:
    judge_and_report(merge(read_stream(io.BytesIO(data), "saved", None)))


def saved_log(data: bytes) -> None:
    since = seeds.NOW - 86400 if len(data) % 2 else None
    judge_and_report(merge(read_stream(io.BytesIO(data), "saved", since)))


def archive(data: bytes) -> None:
    judge_and_report(merge(read_inputs([_saved(data)], None)))


def _capture_with(name: str, data: bytes) -> None:
    """The checksums are made to fit, or no change would get past them."""
    files = {**seeds.capture_files(), name: data}
    sums = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    manifest = bundle.read_manifest(json.dumps({**seeds.MANIFEST, "sha256": sums}).encode(), "c")
    since = seeds.NOW - 86400 if name == bundle.LOG else None
    judge_and_report(merge([bundle.read_bundle(manifest, files.get, "c", since)]))


def captured_snapshot(data: bytes) -> None:
    _capture_with(bundle.SNAPSHOT, data)


def captured_log(data: bytes) -> None:
    _capture_with(bundle.LOG, data)


def captured_history(data: bytes) -> None:
    _capture_with(bundle.HISTORY, data)


def _judge_records(records: Iterable[Record]) -> None:
    log = tally_records([("kmsg", records)], seeds.NOW - 86400, None, "")
    judge_and_report([replace(seeds.node(), log=log)])


def kmsg(data: bytes) -> None:
    if not isinstance(ring := parse_ring(data.decode(errors="replace")), Missing):
        _judge_records(ring.records)


def journal_lines(data: bytes) -> None:
    _judge_records([record for line in data.split(b"\n") if (record := journal._record(line))])


def config(data: bytes) -> None:
    judge_and_report([seeds.node()], load_config(_saved(data), guarded=False))


def baseline(data: bytes) -> None:
    judge_and_report([seeds.node()], Settings(profile=read_profile(_saved(data))))


def gres_conf(data: bytes) -> None:
    lines, node = parse_gres_conf(read_gres_file(_saved(data))), seeds.gres_node()
    problems = check_gres(lines, node, "gpu01")
    placement_gres.write_problems(Page(100), problems, node, "gpu01", "gres.conf")
    require_json(placement_gres.problems_document(problems, node, "gpu01"))


def _tree_with(files: dict[str, bytes]) -> None:
    tree = CopiedTree(seeds.tree_with(files))
    read_cores(tree)
    stated_cpuset(tree)
    if read := read_copied_node(tree, "", is_cut=False):
        node = seeds.node()
        judge_and_report([replace(read, gpus=node.gpus, driver=node.driver, time=node.time)])


def sysfs(data: bytes) -> None:
    _tree_with(seeds.split_files(data))


def cufile(data: bytes) -> None:
    _tree_with({"etc/cufile.json": data})


def mount_table(data: bytes) -> None:
    tables = dict.fromkeys(("proc/1/mountinfo", "proc/self/mountinfo"), data * (b" - " in data))
    _tree_with({**tables, "proc/mounts": data})


def vpd(data: bytes) -> None:
    if parsed := parse_vpd(data):
        format_vpd(parsed)


def times(data: bytes) -> None:
    with contextlib.suppress(InputError):
        assert parse_span(_argument(data), "--for") > 0
    assert math.isfinite(parse_time(_argument(data), seeds.NOW, "--since"))


def cpu_lists(data: bytes) -> None:
    for parse in (parse_list, parse_mask):
        if (numbers := parse(_argument(data))) is not None:
            assert parse_list(format_list(numbers)) == numbers


def gpu_lists(data: bytes) -> None:
    gpus = seeds.node().gpus
    with contextlib.suppress(InputError):
        given_gpus(gpus, {VISIBLE: _argument(data)})
    named_gpus(_argument(data), gpus, gpus)


def node_sets(data: bytes) -> None:
    # Groups and wildcards would make ClusterShell run this machine's own commands.
    nodes = nodes_of([_argument(data.translate(None, b"@*?"))], "-w")[:1000]
    names.fold(nodes, for_slurm=True)


def fleet_reports(data: bytes) -> None:
    entries = [*_other_nodes(), *read_saved([_saved(data)], judge_capture)]
    summary = summarise(entries, Terms(time.time(), [], None, False, False))
    require_json(as_json.fleet_document(summary))
    as_text.as_text(summary, lambda: Page(100), 100, 40)
    as_html.as_html(summary)


@lru_cache(maxsize=1)
def _other_nodes() -> tuple[object, ...]:
    """An odd one out needs others to differ from."""
    reports = b"".join(seeds.fleet_report(f"gpu{n}") for n in range(10, 16))
    return tuple(read_saved([_saved(reports, "others")], judge_capture))


def scontrol(data: bytes) -> None:
    class Answered(Scontrol):
        def _run(self, *arguments: str) -> str:
            return data.decode(errors="replace")

    with contextlib.suppress(SlurmError):
        state = Answered("gpu01", SlurmConfig(), 0).state()
        reason.rule_of(reason.our_line(state.reason) or state.reason)
