"""nodevet explain"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.completion import complete_rule
from nodevet.cli.rules import SiteConfigOption, all_rule_docs
from nodevet.model.errors import InputError, nearest_spelling
from nodevet.report.page import Page

if TYPE_CHECKING:
    from nodevet.rules.xids import Family

_FIRST_SXID = 10000
_LABEL_WIDTH = 11


def explain(
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="XID|RULE",
            help="Such as 79, sxid 20034 or ib.port-down.",
            autocompletion=complete_rule,
        ),
    ],
    config: SiteConfigOption = None,
) -> None:
    """Say what an Xid or a rule means, whose fault it is, how to confirm it and what to do."""
    name = " ".join(what).strip().lower()
    page = console.new_page()
    if match := re.fullmatch(r"(s?xid)?[ :=-]*([0-9]{1,9})", name):
        code = int(match[2])
        switch = match[1] == "sxid" or (match[1] is None and code >= _FIRST_SXID)
        _explain_code(page, "sxid" if switch else "xid", code)
    else:
        _explain_rule(page, name, config)
    console.show(page)


def _row(page: Page, label: str, *texts: str, commands: bool = False) -> None:
    for position, text in enumerate(texts):
        lead = f"{'' if position else label + ':':{_LABEL_WIDTH}}"
        (page.unwrapped if commands else page.line)(text, lead, style="heading")


def _explain_rule(page: Page, rule: str, config: str | None) -> None:
    docs = all_rule_docs(config)
    if rule not in docs:
        raise InputError(f"{rule!r} is no rule or Xid number", help=nearest_spelling(rule, docs))
    doc = docs[rule]
    page.line(doc.title, f"{rule}: ", "  ", "heading")
    page.gap()
    _row(page, "Meaning", doc.meaning)
    _row(page, "Severity", f"usually {doc.severity.value}")
    _row(page, "Fault of", doc.blame)
    _row(page, "Confirm", *doc.confirm, commands=True)
    _row(page, "Action", f"{doc.action.value}: {doc.advice}")
    _row(page, "Clears", doc.clears)


def _explain_code(page: Page, family: "Family", code: int) -> None:
    from nodevet.rules import xids

    entry = xids.look_up(family, code)
    name = "SXid" if family == "sxid" else "Xid"
    graded = entry.graded or family == "sxid"
    page.line(entry.meaning, f"{name} {code}: ", "  ", "heading")
    page.gap()
    _row(
        page,
        "Severity",
        entry.severity.value + graded * "; the line's own Fatal or Non-fatal outranks this",
    )
    _row(page, "Fault of", entry.blame.value + entry.link * ", at either end of the link")
    _row(
        page,
        "Confirm",
        f"dmesg -T | grep -E '{name} .*: {code},'",
        *xids.ways_to_confirm(family, code),
        commands=True,
    )
    _row(page, "Action", f"{entry.action.value}: {xids.advice_for(family, entry)}")
    if entry.action.needs_technician:
        _row(page, "Clears", "When the part is replaced. A reset or reboot does not clear it.")
    else:
        _row(page, "Clears", "On a reboot, or once the log shows that the GPU was reset.")
