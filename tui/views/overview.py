"""The node at a glance."""

from collections.abc import Iterator

from nodevet.model.events import Event, Kind
from nodevet.model.findings import Finding, Severity
from nodevet.model.reading import Missing, value_or
from nodevet.report import topo_words
from nodevet.report.as_text import group_alike
from nodevet.report.page import name_range
from nodevet.tui.figures import GIB, clock, duration, share
from nodevet.tui.ink import Command, Line, clickable, heading, joined, say, side_by_side, wrapped
from nodevet.tui.shown import GpuRow, PortRow, Shown, severity_mark
from nodevet.tui.views.base import Sheet, View
from nodevet.tui.views.gpu_table import gpu_table, unread_reasons
from nodevet.tui.views.port_table import LEGEND, brief_ports, no_ports, port_table

_BRIEF_PORT_WIDTH = 40
_MOST_GROUPS = 6
_MOST_REASONS = 2


class Overview(View):
    title = "Overview"
    hints = (("choose", "charts"),)

    def draw(self, shown: Shown, width: int, height: int) -> Sheet:
        self.offer(len(shown.gpus) + len(shown.ports))
        spare = height - len(shown.gpus) - len(shown.ports)
        roomy = spare >= 15
        gap: list[Line] = [[]] * (spare >= 22)
        body = [*gap, heading("GPUs", width, _census(shown))] if roomy else []
        cursor_line = len(body) + 1 + self.cursor
        body += self._gpus(shown, width)
        body += [*gap, heading("Ports", width, LEGEND * bool(shown.ports))] if roomy else []
        abreast = 1
        if len(body) + len(shown.ports) + 6 > height and len(shown.ports) > 2:
            abreast = max(width // _BRIEF_PORT_WIDTH, 1)
        if self.cursor >= len(shown.gpus):
            rows = max(-(-len(shown.ports) // abreast), 1)
            cursor_line = len(body) + 1 + (self.cursor - len(shown.gpus)) % rows
        body += self._ports(shown, width, abreast)
        body += [*gap, heading("Host", width)] if roomy else []
        body.append(_host(shown, named=not roomy))
        if roomy or not shown.gpus:
            body += [*gap, heading("Findings", width), *_findings(shown)]
        elif (others := group_alike(shown.problems)[1:]) and (room := height - len(body) - 1) > 0:
            # On a small screen, why a row is marked matters more than the log.
            unseen = f"{len(others) - room} more on the Incidents screen" * (len(others) > room)
            body += [heading("Other findings", width, unseen), *map(_finding, others[:room])]
            if len(body) + 2 > height:
                return Sheet(body, cursor_line=cursor_line if self.choices else None)
        body += [*gap, heading("Latest events", width)]
        body += _events(shown, max(height - len(body), 1))
        return Sheet(body, cursor_line=cursor_line if self.choices else None)

    def _gpus(self, shown: Shown, width: int) -> list[Line]:
        if not shown.gpus:
            gpus = shown.snapshot.gpus
            why = f"GPUs: {gpus.detail}" if isinstance(gpus, Missing) else "No GPU was found."
            return wrapped(why, width, "dim", " ")
        titles, *rows = gpu_table(shown, width - 1)
        reasons = [say(f" {reason}", "unknown") for reason in unread_reasons(shown)]
        chosen = (self.choice(number, row, width) for number, row in enumerate(rows))
        return [say(" ") + titles, *chosen, *reasons[:_MOST_REASONS]]

    def _ports(self, shown: Shown, width: int, abreast: int) -> list[Line]:
        if not shown.ports:
            return [no_ports(shown)]
        width //= abreast
        titles, *rows = (brief_ports if abreast > 1 else port_table)(shown, width - 1)
        rows = [self.choice(len(shown.gpus) + n, row, width) for n, row in enumerate(rows)]
        tall = -(-len(rows) // abreast)
        blocks = [[say(" ") + titles, *rows[n : n + tall]] for n in range(0, len(rows), tall)]
        return side_by_side(blocks, width)

    def choose(self, shown: Shown) -> Command | None:
        rows: list[GpuRow | PortRow] = [*shown.gpus, *shown.ports]
        return Command("device", rows[self.cursor].key) if self.cursor < len(rows) else None


def _census(shown: Shown) -> str:
    driver = shown.report.inventory.driver
    return topo_words.census(shown.graph, shown.report) + (f", driver {driver}" if driver else "")


def _host(shown: Shown, named: bool) -> Line:
    host = shown.snapshot.host
    total, free = host.memory_total_bytes, host.memory_available_bytes
    used = total - free if isinstance(total, int) and isinstance(free, int) else None
    ported = [each for row in shown.ports for each in shown.findings_on(row.label, row.pci)]
    others = [
        f for f in shown.problems if f not in ported and not f.subject.device.startswith("GPU")
    ]
    facts = [
        say("host", "bold") if named else [],
        severity_mark(others[0].severity) + say(f" {others[0].subject.device}") if others else [],
        [] if used is None else say("memory ", "dim") + share(used, total, "G", GIB),
        *(
            say(f"disk {disk.mount} ", "dim") + say(f"{disk.free_bytes / GIB:.0f}G free")
            for disk in value_or(shown.snapshot.disks, ())[:2]
            if isinstance(disk.free_bytes, int)
        ),
        [] if isinstance(host.cpus, Missing) else say(f"{host.cpus} CPUs"),
        [] if isinstance(host.uptime_s, Missing) else say(f"up {duration(host.uptime_s)}"),
        [] if named else say(value_or(host.product, "")),
        [] if named or isinstance(host.kernel, Missing) else say(f"Linux {host.kernel}"),
    ]
    told = [fact for fact in facts if fact and fact[0].text]
    return say(" ") + joined(told if len(told) > named else [*told, say("not known", "dim")])


def _finding(group: list[Finding], with_rule: bool = False) -> Line:
    first, devices = group[0], name_range(each.subject.device for each in group)
    line = say(" ") + severity_mark(first.severity) + say(f" {devices}: ", "bold")
    line += say(first.summary) + say(f"  {first.rule}", "dim") * with_rule
    return clickable(line, Command("finding", first))


def _findings(shown: Shown) -> Iterator[Line]:
    harmless = (each for each in shown.report.findings if each.severity is Severity.INFO)
    groups = group_alike([*shown.problems, *harmless])
    for group in groups[:_MOST_GROUPS]:
        yield _finding(group, with_rule=True)
        if group[0] in shown.problems:
            yield say(f"        → {group[0].advice}", "dim")
    if len(groups) > _MOST_GROUPS:
        yield say(f" and {len(groups) - _MOST_GROUPS} more, on the Incidents screen", "dim")
    if not groups:
        yield say(" None.", "dim")
    gaps = sorted(shown.report.not_checked, key=lambda gap: not gap.blinding)
    if reasons := "; ".join(dict.fromkeys(gap.reason for gap in gaps)):
        rules = topo_words.counted(len({gap.rule for gap in gaps}), "rule")
        yield say(f" {rules} not fully checked: {reasons}", "dim")


def event_time(event: Event, today: float | None) -> str:
    first = event.first
    if first.time is not None:
        return clock(first.time, today)
    return first.stamp or (first.cite if first.uptime_s is None else f"[{first.uptime_s:.0f}]")


def event_text(event: Event) -> str:
    """The code first, since the line itself starts with what the device column says."""
    text = event.text
    if event.kind is Kind.XID and f"): {event.code}, " in text:
        text = f"Xid {event.code}: " + text.partition(f"): {event.code}, ")[2]
    return f"({event.count} times) {text}" if event.count > 1 else text


def _events(shown: Shown, most: int) -> list[Line]:
    if isinstance(log := shown.snapshot.log, Missing):
        return [say(f" ? kernel log: {log.detail}", "unknown")]
    events = shown.events[:most]
    times = [event_time(event, shown.time) for event in events]
    return [
        say(f" {time:>{max(map(len, times))}} ", "dim")
        + say(f"{shown.device_of(event):<6} ", "bold")
        + say(event_text(event)[:400])
        for event, time in zip(events, times, strict=True)
    ] or [say(" None in the kernel log.", "dim")]
