"""Whether a logged fault still stands, and how to show it as evidence.

A fault clears on evidence of repair, never by growing old.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodevet.checks.node import Node
from nodevet.checks.outcome import PASS, Fault, Outcome
from nodevet.checks.phrases import duration
from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Evidence, Severity
from nodevet.model.reading import Missing

REBOOTED = "the node has rebooted since"


def rebooted_since(event: Event, node: Node) -> str | None:
    log = node.snapshot.log
    return REBOOTED if not isinstance(log, Missing) and event.last.boot < log.boot else None


def gpu_answers(event: Event, node: Node) -> bool:
    """The event's GPU, or every GPU if it names none, gave its readings."""
    named = event.pci is not None and event.kind is not Kind.SXID
    gpus = [node.gpu_at(event.pci)] if named else list(node.all_gpus)
    whole = named or len(gpus) >= len(node.gpus_on_bus)
    return whole and bool(gpus) and all(gpu and gpu.trouble is None for gpu in gpus)


def gpu_was_reset(event: Event, node: Node) -> str | None:
    """Why a fault that a reset cures no longer stands."""
    if reason := rebooted_since(event, node):
        return reason
    for later in node.once(_cures):
        if later.last.order <= event.last.order:
            continue
        if later.grade is Grade.RECOVERED and event.pci in (later.pci, None):
            return "the driver has since withdrawn its demand for recovery (Xid 154)"
        if later.kind is Kind.DRIVER_LOAD and gpu_answers(event, node):
            return "the driver has been loaded again since, and the GPU answers"
    return None


def _cures(node: Node) -> list[Event]:
    """The last of each kind for each device, which stands for all before it."""
    events = sorted(node.events(Kind.XID, Kind.DRIVER_LOAD), key=lambda event: event.last.order)
    cures = (e for e in events if e.kind is Kind.DRIVER_LOAD or e.grade is Grade.RECOVERED)
    return list({(each.kind, each.pci): each for each in cures}.values())


def gpu_was_replaced(event: Event, node: Node) -> str | None:
    gpu = node.gpu_at(event.pci)
    for logged, current in ((event.serial, gpu.serial), (event.uuid, gpu.uuid)) if gpu else ():
        if logged and isinstance(current, str):
            return "another GPU is in that slot now" if logged.lower() != current.lower() else None
    return None


def as_cleared(fault: Fault, reason: str) -> Fault:
    return replace(
        fault,
        summary=f"cleared: {fault.summary}",
        severity=Severity.INFO,
        action=Action.NONE,
        advice="nothing, unless it comes back",
        note=reason,
    )


def quote(events: Sequence[Event], what: str = "log") -> Evidence:
    """The first of some like lines, with how many there were and over what time."""
    first = min(events, key=lambda event: event.first.order)
    last = max(events, key=lambda event: event.last.order)
    facts = [what]
    if first.first.stamp:
        facts.append(f"at {first.first.stamp}")
    elif first.first.time is not None:  # Worked out from the time of boot, which drifts.
        facts.append(time.strftime("about %Y-%m-%d %H:%M UTC", time.gmtime(first.first.time)))
    elif first.first.uptime_s is not None:
        facts.append(f"{duration(first.first.uptime_s)} after boot")
    if (count := sum(event.count for event in events)) > 1:
        span = abs(last.last.seconds_after(first.first) or 0)
        facts.append(f"{count:,} times" + (f" in {duration(span)}" if span >= 1 else ""))
    return Evidence(", ".join(facts), first.text, source=first.first.cite)


def judge_events(
    node: Node,
    events: Iterable[Event],
    describe: Callable[[list[Event]], Fault],
    cleared_by: Callable[[Event, Node], str | None] = rebooted_since,
) -> Iterator[Outcome]:
    """One fault for each device's events: those that stand, or else those that have cleared."""
    log = node.snapshot.log
    yield log if isinstance(log, Missing) else PASS
    by_device: dict[tuple[str | None, str | None], list[Event]] = {}
    for event in events:
        by_device.setdefault((event.pci, None if event.pci else event.device), []).append(event)
    for group in by_device.values():
        standing = [event for event in group if not cleared_by(event, node)]
        fault = describe(standing or group)
        yield fault if standing else as_cleared(fault, cleared_by(group[-1], node) or "")
