"""Groups Xids and SXids into chains: a first cause, and what followed from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from nodevet.checks.log_neighbours import Neighbours
from nodevet.checks.logged import gpu_was_replaced, gpu_was_reset
from nodevet.checks.node import Node
from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Severity
from nodevet.rules import xids
from nodevet.rules.xids import Blame, Family

_FELL_OFF_BUS, _TORN_DOWN, _CHANNEL_STOPPED, _RECOVERY = 79, 45, 43, 154


@dataclass(frozen=True)
class Logged:
    """One burst of lines, read in the light of the catalogue and the config."""

    event: Event
    name: str
    meaning: str
    blame: Blame
    severity: Severity
    action: Action
    advice: str
    link: bool
    follows: bool  # It is the result of something else, if anything else is there.
    cleared: str | None

    @property
    def is_debris(self) -> bool:
        """It says nothing about the hardware once its cause is known."""
        return self.event.kind is Kind.XID and self.event.code in (_TORN_DOWN, _CHANNEL_STOPPED)


def read_event(event: Event, node: Node) -> Logged:
    family: Family = "sxid" if event.kind is Kind.SXID else "xid"
    code = {Kind.FELL_OFF_BUS: _FELL_OFF_BUS, Kind.RESET_REQUIRED: _RECOVERY}.get(event.kind)
    entry = xids.look_up(family, code or event.code or 0)
    name = "log" if code else f"{'SXid' if family == 'sxid' else 'Xid'} {event.code}"
    meaning, severity, action = entry.meaning, entry.severity, entry.action
    if event.kind is Kind.RESET_REQUIRED:
        meaning = "the driver refuses work until the GPU is reset"
    elif event.demand is not None:
        demand = xids.recovery_action(event.demand)
        meaning, severity, action = (
            f"the driver asks for {demand.meaning}",
            demand.severity,
            demand.action,
        )
    elif family == "sxid" or entry.graded:
        severity, action = _as_graded(event.grade, severity, action)
        if family == "xid" and event.grade is Grade.NONFATAL:  # If it matters, an Xid 154 follows.
            severity, action = Severity.INFO, Action.NONE
        meaning = (
            f"{event.grade.value} {meaning}"
            if entry.graded and event.grade in (Grade.FATAL, Grade.NONFATAL)
            else meaning
        )
    usual = action is not entry.action or _RECOVERY in (code, event.code)
    advice = xids.usual_advice(family, action) if usual else xids.advice_for(family, entry)
    overrides = node.settings.sxid if family == "sxid" else node.settings.xid
    severity = overrides.get(code or event.code or -1, severity)
    follows = entry.blame is Blame.EARLIER_ERROR or event.grade in (Grade.FOLLOW_ON, Grade.DETAIL)
    follows = (
        follows
        or event.kind is Kind.FELL_OFF_BUS
        or (family, event.code) == ("xid", _CHANNEL_STOPPED)
    )
    cleared = gpu_was_replaced(event, node)
    if not action.needs_technician:
        cleared = cleared or gpu_was_reset(event, node)
    return Logged(
        event, name, meaning, entry.blame, severity, action, advice, entry.link, follows, cleared
    )


def _as_graded(grade: Grade, severity: Severity, action: Action) -> tuple[Severity, Action]:
    """The line's own word outranks the catalogue."""
    if grade is Grade.FATAL and severity is not Severity.FAIL:
        return Severity.FAIL, max(action, Action.RESET_GPU, key=lambda each: each.rank)
    if grade is Grade.CORRECTED:
        return Severity.INFO, Action.NONE
    if grade in (Grade.NONFATAL, Grade.FOLLOW_ON) and severity is Severity.FAIL:
        return Severity.WARN, Action.WATCH
    return severity, action


@dataclass
class Chain:
    """What one device logged without a pause, and what that set off on other devices."""

    members: list[Logged]
    echoes: list[Logged] = field(default_factory=list)

    @cached_property
    def worst(self) -> Logged:
        telling = [each for each in self.members if not each.is_debris] or self.members
        return max(telling, key=lambda each: (each.severity.rank, each.action.rank))

    @cached_property
    def lead(self) -> Logged:
        """The earliest line that is a cause, passing over harmless ones before a serious one."""
        harmless = self.worst.severity is Severity.INFO
        causes = [m for m in self.members if not m.follows]
        serious = [m for m in causes if harmless or m.severity is not Severity.INFO]
        return serious[0] if serious else self.worst

    @property
    def severity(self) -> Severity:
        return self.worst.severity

    @cached_property
    def only_demands(self) -> bool:
        return all(each.event.code in (_RECOVERY, None) for each in self.members)

    @cached_property
    def is_echo(self) -> bool:
        """A fault on another device could explain all of it."""
        return (self.lead.link or self.lead.follows) and all(
            each.event.kind is not Kind.FELL_OFF_BUS
            and (each.link or each.follows or each.severity is Severity.INFO)
            for each in self.members
        )


def build_chains(node: Node) -> list[Chain]:
    events = node.events(Kind.XID, Kind.SXID, Kind.FELL_OFF_BUS, Kind.RESET_REQUIRED)
    headed = {(e.code, e.pci) for e in events if e.grade is not Grade.DETAIL}
    window = node.thresholds.fold_window_s
    lines = [
        read_event(event, node)
        for event in events
        if event.grade is not Grade.RECOVERED
        and not (event.grade is Grade.DETAIL and (event.code, event.pci) in headed)
    ]
    return _fold_echoes(_chain_by_device(lines, window), window)


def _are_close(one: Event, other: Event, window: float) -> bool:
    """Lines with no time are close if they share a boot."""
    earlier, later = sorted((one, other), key=lambda event: event.first.order)
    if later.first.order < earlier.last.order:
        return True
    gap = later.first.seconds_after(earlier.last)
    return earlier.last.boot == later.first.boot and abs(gap or 0) <= window


def _chain_by_device(lines: Iterable[Logged], window: float) -> list[Chain]:
    chains: list[Chain] = []
    latest: dict[tuple[bool, str | None, bool], tuple[Chain, Event]] = {}
    for line in lines:
        event = line.event
        key = (event.kind is Kind.SXID, event.pci, line.cleared is None)
        chain, newest = latest.get(key, (None, event))
        if chain is None or not _are_close(newest, event, window):
            chains.append(chain := Chain([]))
        chain.members.append(line)
        latest[key] = chain, max(newest, event, key=lambda each: each.last.order)
    return chains


def _fold_echoes(chains: list[Chain], window: float) -> list[Chain]:
    """Blames the earliest hardware fault for the link errors and clean-ups around it."""
    roots: list[Chain] = []
    near = Neighbours([each.event for chain in chains for each in chain.members], window)

    def add_root(chain: Chain) -> None:
        for each in chain.members:
            near.add(each.event, len(roots))
        roots.append(chain)

    for chain in chains:
        if not chain.is_echo:
            add_root(chain)
    # Link errors first, so that a clean-up can fold into one; then in the order they were logged.
    for echo in sorted((c for c in chains if c.is_echo), key=lambda c: not c.lead.link):
        suspects = (
            roots if echo.only_demands else [roots[n] for n in near.owners_near(echo.lead.event)]
        )
        cause = next((root for root in suspects if _explains(root, echo, window)), None)
        if cause is None:
            add_root(echo)
        else:
            cause.echoes += echo.members
    return sorted(roots, key=lambda chain: chain.members[0].event.first.order)


def _explains(root: Chain, echo: Chain, window: float) -> bool:
    only_debris = all(each.is_debris for each in echo.members)
    if root.lead.cleared and not echo.lead.cleared and not only_debris:
        return False
    # A job that dies on one GPU is torn down on all of its others.
    job_died = only_debris and root.lead.blame is Blame.APPLICATION
    if not job_died and (root.severity.rank < echo.severity.rank or root.severity is Severity.INFO):
        return False
    if only_debris and root.lead.is_debris:
        return False
    # Once one GPU has failed, the driver may demand recovery of the others at any time.
    if echo.only_demands and not root.is_echo:
        return bool(root.lead.cleared) == bool(echo.lead.cleared)
    return any(_are_close(each.event, echo.lead.event, window) for each in root.members)
