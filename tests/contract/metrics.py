"""Every Prometheus metric, found by serving a simulated node that has them all."""

from functools import cache
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.model.findings import NotChecked
from nodevet.model.history import Incident
from nodevet.model.metrics import HOST, METRICS, Series, gpu_key, samples_of
from nodevet.report.as_metrics import as_metrics
from nodevet.report.as_metrics_names import NAMES
from nodevet.report.as_metrics_state import AgentState, Deliveries, Published
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import parse_scenario
from nodevet.sim.world import World

_NOW = 1e9
_CHANGES = [
    {"part": "gpu 0", "log": "NVRM: Xid (PCI:{card}): 48, pid=4242, name=python3, Ch 00000008"},
    {"part": "nvswitch 0", "log": "nvidia-nvswitch0: SXid (PCI:{pci}): 12028, Non-fatal, Link 1"},
]


class Served(NamedTuple):
    kind: str
    meaning: str
    labels: list[str]


def _published():
    scenario = parse_scenario({"base": "hgx-h100", "change": _CHANGES}, "every metric")
    snapshot = replace(snapshot_of(World(scenario), _NOW), simulated=False)
    report = judge(snapshot, Settings())
    samples = samples_of(snapshot)
    devices = {series.metric.partition(".")[0]: series.device for series in samples}
    for metric in METRICS.keys() - {series.metric for series in samples}:
        part = ":".join(NAMES[metric].parts) if metric in NAMES else ""
        samples[Series(metric, devices.get(metric.partition(".")[0], HOST), part)] = 1
    finding, part = report.findings[0], gpu_key(snapshot.gpus[0])
    return Published(
        time=_NOW,
        monotonic=0,
        snapshot=snapshot,
        report=replace(report, not_checked=(NotChecked(rule="pcie.acs", reason="root"),)),
        incidents=[Incident(id=1, key="", part=part, finding=finding, opened=0, last_seen=0)],
        state=AgentState(poll_s=0.002),
        samples=samples,
    )


@cache
def served_metrics():
    deliveries = {"webhook": Deliveries()}
    text = as_metrics(_published(), oldest=0, deliveries=deliveries, dcgm_names=True).decode()
    found = {}
    for family in text_string_to_metric_families(text):
        labels = sorted({label for sample in family.samples for label in sample.labels})
        kind = "untyped" if family.type == "unknown" else family.type
        found[family.samples[0].name] = Served(kind, family.documentation, labels)
    return dict(sorted(found.items()))
