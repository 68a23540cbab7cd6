"""One change of an incident, and its wording for people and for programs."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct, structs

from nodevet.model.findings import Severity
from nodevet.model.history import Incident
from nodevet.report.as_json import SCHEMA, finding_document, iso_time
from nodevet.report.inert import for_one_line, for_terminal

Change: TypeAlias = Literal["opened", "escalated", "closed"]

_SLACK_CHARACTERS = 3500  # Slack splits a message at 4,000.
_FIELD_CHARACTERS = 500
_EVIDENCE_LINES = 4


class Notice(Struct, frozen=True, kw_only=True):
    id: str  # The same in each retry, so that a receiver can drop repeats.
    time: float
    event: Change
    incident: Incident
    host: str | None
    simulated: bool

    @property
    def is_failure(self) -> bool:
        return self.incident.finding.severity is Severity.FAIL

    @property
    def jobs(self) -> list[str]:
        return sorted({each.slurm_job for each in self.incident.workloads} - {""})

    @property
    def pods(self) -> list[str]:
        return sorted({each.pod for each in self.incident.workloads} - {""})


def headline(notice: Notice) -> str:
    incident, finding = notice.incident, notice.incident.finding
    fault = f"{finding.subject.device}: {finding.summary}"
    fault = f"{finding.severity.value.upper()}[{finding.rule}]: {fault}"
    change: str = notice.event
    if notice.event != "closed":
        fault += f"; {finding.action.value}"
    elif incident.cleared_by:
        change += f" by {incident.cleared_by}"
    label = "simulated: " if notice.simulated else ""
    return for_terminal(f"{label}incident {incident.id} {change}: {fault}")


def as_document(notice: Notice) -> dict[str, Any]:
    incident = notice.incident
    return {
        "schema": SCHEMA,
        "id": notice.id,
        "event": notice.event,
        "time": iso_time(notice.time),
        "host": notice.host,
        "simulated": notice.simulated,
        "message": headline(notice),
        "incident": {
            "id": incident.id,
            **finding_document(incident.finding),
            "host": notice.host,
            "opened": iso_time(incident.opened),
            "closed": None if incident.closed is None else iso_time(incident.closed),
            "cleared_by": incident.cleared_by or None,
            "recurrence": incident.recurrence,
            "serial": incident.serial,
            "workloads": [structs.asdict(each) for each in incident.workloads],
        },
    }


def as_slack(notice: Notice) -> dict[str, Any]:
    """With markup and previews off, outside text can neither mention anyone nor fetch a link."""
    lines = [f"{notice.host or 'nodevet'}: {headline(notice)}", *_details(notice)]
    text = "\n".join(for_terminal(line)[:_FIELD_CHARACTERS] for line in lines)[:_SLACK_CHARACTERS]
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Mattermost and Discord take Slack's format, but act on a bare @channel or @everyone.
    text = text.replace("@", "@\N{ZERO WIDTH SPACE}")
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _details(notice: Notice) -> list[str]:
    incident, finding = notice.incident, notice.incident.finding
    if notice.event == "closed":
        facts = {"Acknowledged by": incident.acknowledged_by, "Note": incident.note}
    else:
        facts = {
            "Action": finding.advice,
            "Part": finding.subject.detail,
            "Slurm jobs": ", ".join(notice.jobs),
            "Pods": ", ".join(notice.pods),
        }
        for evidence in finding.evidence[:_EVIDENCE_LINES]:
            expected = "" if evidence.expected is None else f", expected {evidence.expected}"
            facts.setdefault(evidence.what, evidence.seen + expected)
    facts["Opened"] = iso_time(incident.opened)
    return [f"{name}: {value}" for name, value in facts.items() if value]


def as_fields(notice: Notice) -> dict[str, str]:
    """For the journal and a hook's environment: nothing in a value can start a second command."""
    incident, finding = notice.incident, notice.incident.finding
    fields = {
        "EVENT": notice.event,
        "INCIDENT": str(incident.id),
        "HOST": notice.host or "",
        "RULE": finding.rule,
        "SEVERITY": finding.severity.value,
        "DEVICE": finding.subject.device,
        "PCI": finding.subject.pci or "",
        "PART": incident.part,
        "SUMMARY": finding.summary,
        "ACTION": finding.action.value,
        "CLEARED_BY": incident.cleared_by,
        "JOBS": ",".join(notice.jobs),
        "PODS": ",".join(notice.pods),
        "SIMULATED": "1" if notice.simulated else "0",
    }
    return {
        f"NODEVET_{name}": for_one_line(value).replace(";", ",")[:_FIELD_CHARACTERS]
        for name, value in fields.items()
    }
