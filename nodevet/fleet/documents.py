"""Reads the JSON of `nodevet check`, from any release. Only the verdict has to be there."""

from collections.abc import Hashable, Iterator
from datetime import datetime, timezone
from typing import Any, TypeVar

from nodevet.fleet.records import Figure, Found, NodeReport, Parts, Quantity
from nodevet.model.findings import Severity, Verdict
from nodevet.model.probes import Unit

Document = dict[str, Any]
H = TypeVar("H", bound=Hashable)

_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_SEVERITIES = {severity.value: severity for severity in Severity}
_AT_LEAST = {Severity.INFO: Verdict.PASS, Severity.WARN: Verdict.WARN, Severity.FAIL: Verdict.FAIL}
_LONGEST_TEXT = 500


def is_report(document: Document) -> bool:
    return "verdict" in document and not {"schema", "findings", "inventory"}.isdisjoint(document)


def text_of(value: object) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""


def table_of(value: object) -> Document:
    return value if isinstance(value, dict) else {}


def tables_of(value: object) -> list[Document]:
    return [x for x in value if isinstance(x, dict)] if isinstance(value, list | tuple) else []


def for_each_host(document: Document) -> Iterator[Document]:
    """A report on several hosts has totals for an inventory, so only its verdicts carry over."""
    findings = tables_of(document.get("findings"))
    verdicts = {text_of(h.get("host")): h.get("verdict") for h in tables_of(document.get("hosts"))}
    if not verdicts and not document.get("host"):
        named = (text_of(x.get("host")) for x in (*findings, *tables_of(document.get("events"))))
        # The overall verdict is the worst host's. Findings raise that of the hosts they name.
        told = document["verdict"] in ("warn", "fail") and _raised(findings) == document["verdict"]
        verdicts = dict.fromkeys(named, "pass" if told else document["verdict"])
    if not any(verdicts):
        yield document
        return
    own: dict[tuple[str, str], list[Document]] = {}
    for key in ("findings", "not_checked", "probes"):
        for each in tables_of(document.get(key)):
            own.setdefault((text_of(each.get("host")), key), []).append(each)
    common = {key: document.get(key) for key in ("schema", "time", "simulated")}
    for host, verdict in verdicts.items():
        sections = {key: own.get((host, key)) for key in ("findings", "not_checked", "probes")}
        yield {**common, **sections, "host": host, "verdict": verdict}


def _raised(findings: list[Document]) -> str:
    severities = [each.get("severity") for each in findings]
    return next((word for word in ("fail", "warn") if word in severities), "pass")


class Digester:
    def __init__(self) -> None:
        self._kept: dict[Any, Any] = {}

    def _shared(self, value: H) -> H:
        kept: H = self._kept.setdefault(value, value)
        return kept

    def digest(self, document: Document, node: str, source: str) -> NodeReport:
        findings = tuple(self._shared(_found(x)) for x in tables_of(document.get("findings")))
        stated = _VERDICTS.get(text_of(document["verdict"]).lower())
        verdicts = {stated or Verdict.UNKNOWN, *(_AT_LEAST[each.severity] for each in findings)}
        verdict = max(verdicts, key=lambda each: each.rank)
        gaps = tables_of(document.get("not_checked"))
        why = ""
        if verdict is Verdict.UNKNOWN:
            first = next((gap for gap in gaps if gap.get("blinding")), gaps[0] if gaps else {})
            why = text_of(first.get("reason")) or "the report gives no reason"
            why = why if stated else f"this release knows no verdict {document['verdict']!a:.40}"
        configuration = self._configuration(document, verdict)
        platform = dict(configuration.pop("platform", ()))
        rules, schema = document.get("rules"), document.get("schema")
        runs = tables_of(document.get("probes"))
        return NodeReport(
            node=node,
            source=source,
            verdict=verdict,
            host=text_of(document.get("host")) or None,
            schema=schema if isinstance(schema, int) else 1,
            time=_time(document.get("time")),
            simulated=document.get("simulated") is True,
            findings=findings,
            gaps=self._shared(
                tuple((text_of(gap.get("rule")), text_of(gap.get("reason"))) for gap in gaps)
            ),
            why_unknown=why,
            rules=self._shared(frozenset(rules)) if isinstance(rules, dict) else None,
            probes=self._shared(
                frozenset(text_of(run.get("probe")) for run in runs)
                or frozenset(table_of(document.get("measurements")))
            ),
            product=platform.get("product"),
            gpu_model=platform.get("gpu"),
            configuration=configuration,
            configured=bool(table_of(document.get("configuration"))),
            figures=self._figures(runs, table_of(document.get("measurements"))),
        )

    def _configuration(self, document: Document, verdict: Verdict) -> dict[str, Parts]:
        given = table_of(document.get("configuration")) or _from_inventory(document, verdict)
        return {
            self._shared(aspect): self._shared(parts)
            for aspect, table in given.items()
            if (parts := _pairs(table))
        }

    def _figures(self, runs: list[Document], plain: Document) -> dict[Quantity, Figure]:
        if not runs:  # The contract promises only these, in bytes a second.
            figures = [{"name": name, "value": value} for name, value in plain.items()]
            runs = [{"measurements": figures}]
        worst: dict[Quantity, Figure] = {}
        for run in runs:
            probe, tool = text_of(run.get("probe")), text_of(run.get("tool"))
            for each in tables_of(run.get("measurements")):
                if (value := _amount(each.get("value"))) is None:
                    continue
                unit = text_of(each.get("unit")) or Unit.BYTES_PER_S.value
                setup = tuple(sorted(_pairs(each.get("setup"))))
                quantity = Quantity(probe, tool, text_of(each.get("name")), unit, setup)
                so_far = worst.get(quantity)
                if not so_far or (value > so_far.value) == (unit == Unit.SECONDS.value):
                    ends = filter(None, (text_of(each.get("device")), text_of(each.get("peer"))))
                    worst[self._shared(quantity)] = Figure(value, self._shared(" to ".join(ends)))
        return worst


def _found(finding: Document) -> Found:
    return Found(
        rule=text_of(finding.get("rule")) or "unnamed",
        # What a newer release calls by another name is worth a look.
        severity=_SEVERITIES.get(text_of(finding.get("severity")).lower(), Severity.WARN),
        device=text_of(finding.get("device")),
        summary=text_of(finding.get("summary")),
        action=text_of(finding.get("action")),
        advice=text_of(finding.get("advice")),
    )


def _pairs(table: object) -> Parts:
    return tuple([pair for pair in table_of(table).items() if isinstance(pair[1], str)])


def _from_inventory(document: Document, verdict: Verdict) -> Document:
    """For a report with no configuration. Saved evidence or a blind run may miss parts."""
    inventory = table_of(document.get("inventory"))
    found: Document = {"driver": {"host": inventory.get("driver")}}
    if verdict is not Verdict.UNKNOWN and not document.get("inputs"):
        counts = {key: inventory.get(key) for key in ("gpus", "nics")}
        found |= {key: {"host": str(n)} for key, n in counts.items() if isinstance(n, int)}
    models = {m: _amount(n) or 0 for m, n in table_of(inventory.get("gpu_models")).items()}
    return found | {"platform": {"gpu": max(models, key=models.__getitem__, default=None)}}


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e100:
        return None
    return float(value)


def _time(value: object) -> float | None:
    try:
        moment = datetime.fromisoformat(text_of(value).replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None
