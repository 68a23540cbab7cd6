"""What the agent knows, in Prometheus's text format. What is missing or stale has no series."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nodevet import __version__
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Finding, Report, Severity, Verdict
from nodevet.model.gpu import Gpu
from nodevet.model.history import Incident
from nodevet.model.metrics import HOST, METRICS, gpu_key, port_key, samples_of
from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.report.as_metrics_dcgm import add_dcgm_readings, add_dcgm_xid
from nodevet.report.as_metrics_names import NAMES
from nodevet.report.as_metrics_sheet import Labels, Sheet
from nodevet.report.as_metrics_state import Deliveries, Published


def as_metrics(
    published: Published | None,
    *,
    oldest: float,
    deliveries: Mapping[str, Deliveries] = {},
    dcgm_names: bool = False,
) -> bytes:
    """What was read before `oldest`, on the monotonic clock, is stale."""
    simulated = published is not None and published.snapshot.simulated
    sheet = Sheet({"simulated": "true"} if simulated else {})
    polling = published is not None and published.monotonic >= oldest
    sheet.add("nodevet_agent_info", "The agent's version.", 1, {"version": __version__})
    sheet.add("nodevet_agent_polling", "1 while the agent's loop is turning.", polling)
    _add_deliveries(sheet, deliveries)
    if published is None:
        return sheet.text()
    meaning = "When the agent last finished a poll."
    sheet.add("nodevet_agent_last_poll_timestamp_seconds", meaning, round(published.time, 3))
    if polling:
        _add_state(sheet, published)
        _add_incidents(sheet, published.incidents)
    if polling and not published.state.paused:
        stale = {device for device, when in published.read_at.items() if when < oldest}
        if published.report is not None:
            _add_report(sheet, published.snapshot, published.report)
        _add_gpus(sheet, published.snapshot, stale)
        _add_xids(sheet, published.snapshot, dcgm_names)
        _add_samples(sheet, published, stale, dcgm_names)
    return sheet.text()


def _add_deliveries(sheet: Sheet, deliveries: Mapping[str, Deliveries]) -> None:
    for outlet, counts in deliveries.items():
        for name, meaning, value in (
            ("notifications_sent_total", "Notifications delivered.", counts.sent),
            ("notification_failures_total", "Attempts to deliver that failed.", counts.failures),
            ("notifications_dropped_total", "Notifications given up on.", counts.dropped),
            ("notifications_pending", "Notifications that wait.", counts.pending),
        ):
            sheet.add(f"nodevet_agent_{name}", meaning, value, {"outlet": outlet})


def _add_state(sheet: Sheet, published: Published) -> None:
    state = published.state
    for name, meaning, value in (
        ("paused", "1 while paused for maintenance.", state.paused),
        ("store_failing", "1 while history is not being saved.", bool(state.store_trouble)),
        ("poll_duration_seconds", "How long the last poll took.", state.poll_s),
    ):
        if value is not None:
            sheet.add(f"nodevet_agent_{name}", meaning, value)


def _add_incidents(sheet: Sheet, incidents: Sequence[Incident]) -> None:
    still_open = [incident for incident in incidents if incident.closed is None]
    for severity in (Severity.WARN, Severity.FAIL):
        count = sum(incident.finding.severity is severity for incident in still_open)
        sheet.add("nodevet_incidents_open", "Open incidents.", count, {"severity": severity.value})
    for incident in still_open:
        # From the incident alone: labels that went with the driver would make its alert fire anew.
        labels = _finding_labels(incident.finding, incident.part)
        sheet.add(
            "nodevet_incident_opened_timestamp_seconds",
            "When this incident, still open, began.",
            round(incident.opened, 3),
            {"incident": str(incident.id), **labels},
        )


def _add_report(sheet: Sheet, snapshot: Snapshot, report: Report) -> None:
    for verdict in Verdict:
        meaning = "1 for the node's verdict, 0 for the others."
        sheet.add("nodevet_verdict", meaning, verdict is report.verdict, {"verdict": verdict.value})
    counts = Counter(finding.severity for finding in report.findings)
    for severity in Severity:
        meaning = "Findings that hold."
        sheet.add("nodevet_findings", meaning, counts[severity], {"severity": severity.value})
    parts = {gpu.label: gpu_key(gpu) for gpu in value_or(snapshot.gpus, ())}
    for finding in report.findings:
        labels = _finding_labels(finding, parts.get(finding.subject.device, ""))
        sheet.add("nodevet_finding", "1 while this rule finds fault with this part.", 1, labels)
    for gap in report.not_checked:
        meaning = "1 while this rule cannot run, on some part or at all."
        sheet.add("nodevet_rule_not_checked", meaning, 1, {"rule": gap.rule})


def _finding_labels(finding: Finding, part: str) -> Labels:
    index = finding.subject.device.removeprefix("GPU ")
    is_gpu = finding.subject.device.startswith("GPU ")
    return {
        "rule": finding.rule,
        "severity": finding.severity.value,
        "device": finding.subject.device,
        "action": finding.action.value,
        "gpu": index if is_gpu and index.isdecimal() else "",
        "UUID": part if part.startswith("GPU-") else "",
        "pci": finding.subject.pci or "",
    }


def _gpu_labels(gpu: Gpu) -> Labels:
    return {"gpu": "" if gpu.index is None else str(gpu.index), "UUID": value_or(gpu.uuid, "")}


def _add_gpus(sheet: Sheet, snapshot: Snapshot, stale: set[str]) -> None:
    for gpu in value_or(snapshot.gpus, ()):
        labels = {**_gpu_labels(gpu), "pci": value_or(gpu.pci, "")}
        answers = gpu.trouble is None and gpu_key(gpu) not in stale
        sheet.add("nodevet_gpu_up", "1 while the GPU answers.", answers, labels)
        identity = {
            "model": value_or(gpu.name, ""),
            "serial": value_or(gpu.serial, ""),
            "vbios": value_or(gpu.vbios, ""),
            "driver": value_or(snapshot.driver.version, ""),
        }
        sheet.add("nodevet_gpu_info", "What the GPU is.", 1, {**labels, **identity})


def _logged(snapshot: Snapshot, kind: Kind) -> Iterator[Event]:
    """This boot's, the latest last."""
    if not isinstance(log := snapshot.log, Missing):
        events = (e for e in log.events if e.kind is kind and e.last.boot == log.boot)
        yield from sorted(events, key=lambda event: event.last.order)


def _add_xids(sheet: Sheet, snapshot: Snapshot, dcgm_names: bool) -> None:
    gpus = {gpu.pci: gpu for gpu in value_or(snapshot.gpus, ()) if isinstance(gpu.pci, str)}
    for kind, name, meaning in (
        (Kind.XID, "nodevet_gpu_xid", "Xid"),
        (Kind.SXID, "nodevet_nvswitch_sxid", "SXid"),
    ):
        counts: Counter[tuple[str, int | None]] = Counter()
        latest = {}
        for event in _logged(snapshot, kind):
            counts[event.pci or "", event.code] += event.count
            latest[event.pci or "", event.code] = event.last.time
        for (pci, code), count in counts.items():
            labels = {"pci": pci, "code": "" if code is None else str(code)}
            labels.update(_gpu_labels(gpus[pci]) if pci in gpus else {})
            sheet.add(f"{name}s_total", f"{meaning} lines logged in this boot.", count, labels)
            if (when := latest[pci, code]) is not None:
                last = f"When this {meaning} was last logged."
                sheet.add(f"{name}_last_timestamp_seconds", last, round(when), labels)
    if dcgm_names and not isinstance(snapshot.log, Missing):
        codes = {event.pci: event.code for event in _logged(snapshot, Kind.XID) if event.code}
        for pci, gpu in gpus.items():
            add_dcgm_xid(sheet, snapshot, gpu, codes.get(pci, 0))


def _add_samples(sheet: Sheet, published: Published, stale: set[str], dcgm_names: bool) -> None:
    snapshot = published.snapshot
    gpus = [gpu for gpu in value_or(snapshot.gpus, ()) if gpu.trouble is None]
    devices: dict[str, Labels] = {HOST: {}, **{gpu_key(gpu): _gpu_labels(gpu) for gpu in gpus}}
    for nic in value_or(snapshot.nics, ()):
        for port in nic.ports if nic.trouble is None else ():
            devices[port_key(nic, port)] = {"device": nic.name, "port": str(port.number)}
    samples = samples_of(snapshot) if published.samples is None else published.samples
    for (metric, device, part), value in samples.items():
        if device in devices and device not in stale and metric in NAMES:
            name, scale, parts = NAMES[metric]
            split = zip(parts, part.split(":", len(parts) - 1), strict=False)
            labels = {**devices[device], **dict(split)}
            sheet.add(f"nodevet_{name}", METRICS[metric].meaning, round(value * scale, 6), labels)
    for gpu in gpus if dcgm_names else ():
        if gpu_key(gpu) not in stale:
            add_dcgm_readings(sheet, snapshot, gpu, samples)
