"""Turns what one node or file gave into reports, or else into the reason that there is none."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.fleet.documents import (
    Digester,
    Document,
    for_each_host,
    is_report,
    table_of,
    tables_of,
    text_of,
)
from nodevet.fleet.output import Output
from nodevet.fleet.records import Entry, Failure, Lapse, Remark

OURS = "fleet"  # The `kind` of our own JSON, which may have been saved among the reports.
DAMAGED = "the report is cut short or damaged"
EMPTY = "the file is empty"
TIMEOUT = "command timeout"  # As pdsh and clush say it.
_NO_CONNECTION = re.compile(
    r"^ssh: |Permission denied \(|Host key verification|exited with exit code 255"
    r"|Connection (?:closed|reset|refused|timed out)"
)
_LAPSES = {lapse.value: lapse for lapse in Lapse}


class Origin(NamedTuple):
    source: str
    fallback: str  # The name to go by if nothing gives a better one.
    label: str | None = None  # The name that the node was reached by.

    def failure(self, reason: str, lapse: Lapse = Lapse.UNREADABLE) -> Failure:
        node = self.label or self.fallback
        return Failure(
            node=node, source=self.source, lapse=lapse, reason=reason, guessed=not self.label
        )

    def silence(self, last_words: str, otherwise: str) -> Failure:
        """For output that held no report."""
        if _NO_CONNECTION.search(last_words):
            return self.failure(last_words, Lapse.UNREACHABLE)
        if TIMEOUT in last_words:
            return self.failure(last_words, Lapse.TIMED_OUT)
        return self.failure(f"no report: {last_words}" if last_words else otherwise)


def saved_failure(failure: Failure) -> Document:
    return {"node": failure.node, "no_report": failure.lapse.value, "reason": failure.reason}


def entries_of(
    documents: Iterable[Document], origin: Origin, digester: Digester
) -> Iterator[Entry]:
    """Nothing for JSON that has no bearing, such as a line of a banner."""
    for document in documents:
        own = origin._replace(label=origin.label or text_of(document.get("node")) or None)
        if document.get("kind") == OURS:
            yield Remark("skipped", "a summary that nodevet fleet wrote", origin.source)
        elif is_report(document):
            hosts = list(for_each_host(document))
            for each in hosts:
                host = text_of(each.get("host")).strip()
                host = "" if host.partition(".")[0] == "localhost" else host
                node = (own.label if len(hosts) == 1 else None) or host or origin.fallback
                yield digester.digest(each, node, origin.source)
        elif "no_report" in document:
            lapse = _LAPSES.get(text_of(document["no_report"]), Lapse.UNREADABLE)
            yield own.failure(text_of(document.get("reason")), lapse)
        else:
            yield from _from_ansible(document, origin, digester)


def _from_ansible(result: Document, origin: Origin, digester: Digester) -> Iterator[Entry]:
    """One host's result, as --tree saves it, or all of them from the json callback."""
    for play in tables_of(result.get("plays")):
        for task in tables_of(play.get("tasks")):
            for host, each in table_of(task.get("hosts")).items():
                yield from _from_ansible(table_of(each), origin._replace(label=host), digester)
    stdout = result.get("stdout")
    if not (isinstance(stdout, str) or result.get("unreachable") or result.get("failed")):
        return
    origin = origin._replace(label=origin.label or origin.fallback)
    output = Output()
    documents = [*output.feed(stdout), *output.finish()] if isinstance(stdout, str) else []
    if entries := list(entries_of(filter(is_report, documents), origin, digester)):
        yield from entries
        return
    said = (text_of(result.get("stderr")) or text_of(result.get("msg"))).strip()
    said = said.rpartition("\n")[2] or output.last_words
    if result.get("unreachable"):
        yield origin.failure(said or "no connection", Lapse.UNREACHABLE)
    elif output.damaged:
        yield origin.failure(DAMAGED)
    else:  # Another task of the same play may have given the report.
        yield replace(origin.silence(said, "it printed nothing"), aside=True)
