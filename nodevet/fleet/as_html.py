"""A fleet as one self-contained page."""

from nodevet.fleet import phrases
from nodevet.fleet.names import fold
from nodevet.fleet.summary import Summary
from nodevet.report.as_json import iso_time
from nodevet.report.html import render


def as_html(summary: Summary) -> str:
    return render(
        "fleet.html",
        summary=summary,
        time=iso_time(summary.time),
        reasons=_reasons(summary),
        fold=fold,
        phrases=phrases,
    )


def _reasons(summary: Summary) -> dict[str, list[str]]:
    """What the map says of each node that is not plainly healthy."""
    reasons: dict[str, list[str]] = {}
    groups = [
        *((each.example.rule, each.nodes) for each in summary.findings),
        *((each.lapse.value, each.nodes) for each in summary.unjudged),
        *((f"odd {o.words}", list(o.nodes)) for each in summary.platforms for o in each.oddities),
    ]
    for reason, nodes in groups:
        for node in nodes:
            reasons.setdefault(node, []).append(reason)
    return reasons
