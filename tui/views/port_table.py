"""A row for each InfiniBand or RoCE port."""

from collections.abc import Callable

from nodevet.model.metrics import Series
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, value_or
from nodevet.tui.feed import RISE_S
from nodevet.tui.figures import absent, bar, count, figure, traffic
from nodevet.tui.ink import Line, joined, say
from nodevet.tui.shown import PortRow, Shown
from nodevet.tui.table import Column, Table

RISE_WORDS = f"{RISE_S // 60} min"
LEGEND = f"tx and rx in GB/s; new errors are those of the last {RISE_WORDS}"


def port_state(shown: Shown, row: PortRow) -> Line:
    if row.port.state is PortState.ACTIVE:
        slow = shown.has_finding(row, "ib.rate", "ib.slow")
        return figure(row.port.rate_gbps, "{:g} Gb/s".format, "warn" if slow else "")
    style = "fail" if shown.has_finding(row, "") else "dim"
    return figure(row.port.state, lambda state: state.value.upper(), style)


def _rises(shown: Shown, row: PortRow) -> dict[str, float]:
    names = (name for name, _ in value_or(row.port.errors, ()))
    found = ((name, shown.frame.rises.get(Series("ib.errors", row.key, name))) for name in names)
    return {name: rise for name, rise in found if rise is not None}


def _total(row: PortRow) -> Line:
    if isinstance(row.port.errors, Missing):
        return absent(row.port.errors)
    total = sum(number for _, number in row.port.errors)
    return say(count(total), "" if total else "dim")


def _new(shown: Shown, row: PortRow) -> Line:
    if not (rises := _rises(shown, row)):
        return say("-", "dim")
    return say(f"+{count(sum(rises.values()))}", "warn" if any(rises.values()) else "dim")


def _counters(shown: Shown, row: PortRow) -> Line:
    if isinstance(errors := row.port.errors, Missing):
        return say(errors.detail, "dim")
    rises = _rises(shown, row)
    return joined(
        say(f"{name} {number:,}") + say(f" +{rises[name]:,.0f}" if rises.get(name) else "", "warn")
        for name, number in sorted(errors, key=lambda each: -rises.get(each[0], 0))
        if number
    )


def _trouble(row: PortRow) -> Line | None:
    trouble = row.port.state if row.nic.trouble is None else row.nic.trouble
    return (
        say(f"no readings: {trouble.detail}", "unknown") if isinstance(trouble, Missing) else None
    )


def port_table(shown: Shown, width: int) -> list[Line]:
    def load(row: PortRow) -> Line:
        sent, most = shown.rate("ib.sent_bytes", row.key), value_or(row.port.rate_gbps, 0)
        return [] if sent is None else bar(sent, most * 1e9 / 8, 10)

    columns: list[tuple[Column, Callable[[PortRow], Line]]] = [
        (Column("port", 5, most=16), lambda row: say(row.label, "bold")),
        (Column("health", 6), shown.health),
        (Column("link", 8, True), lambda row: port_state(shown, row)),
        (Column("layer", spare=4), lambda row: figure(row.port.link_layer, style="dim")),
        (Column("tx", 5, True), lambda r: traffic(shown.rate("ib.sent_bytes", r.key))),
        (Column("", 10, spare=3), load),
        (Column("rx", 5, True), lambda r: traffic(shown.rate("ib.received_bytes", r.key))),
        (Column("errors", 0, True), _total),
        (Column("new", 5, True), lambda row: _new(shown, row)),
        (Column("", 18, spare=1), lambda row: _counters(shown, row)),
    ]
    return Table(columns).lines(shown.ports, width, _trouble)


def brief_ports(shown: Shown, width: int) -> list[Line]:
    """Narrow enough to stand two abreast."""
    columns: list[tuple[Column, Callable[[PortRow], Line]]] = [
        (Column("port", 5, most=12), lambda row: say(row.label, "bold")),
        (Column("health", 6), shown.health),
        (Column("link", 8, True), lambda row: port_state(shown, row)),
        (Column("GB/s", 5, True, 1), lambda r: traffic(shown.rate("ib.sent_bytes", r.key))),
        (Column("errors", 7, True), _total),
        (Column(""), lambda row: []),
    ]
    return Table(columns).lines(shown.ports, width, _trouble)


def no_ports(shown: Shown) -> Line:
    nics = shown.snapshot.nics
    if isinstance(nics, Missing):
        return say(f" Ports: {nics.detail}", "dim")
    return say(" No InfiniBand or RoCE port.", "dim")
