"""Fans, power supplies, inlet temperature and coolant leaks.

Fans and supplies are redundant, so the loss of one warns. It fails the node when the BMC says that
too few are left, or when the GPUs feel it (see chassis_cause).
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import duration
from nodevet.checks.registry import rule
from nodevet.model.chassis import Chassis, Condition, Sensor, SensorEvent, Watches
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.reading import Missing, Why, is_missing, value_or

_SUMMARIES = {
    Condition.INSUFFICIENT: "too few are left working",
    Condition.NO_INPUT: "the {} has no input power",
    Condition.FAILED: "the {} has failed",
    Condition.CRITICAL: "the {} is in a critical state",
    Condition.BAD_INPUT: "the {}'s input is out of range",
    Condition.MISMATCHED: "the {} does not match the others, or is wrongly fitted",
    Condition.FAILING: "the {} is predicted to fail",
    Condition.DEGRADED: "the {} is degraded",
    Condition.ASSERTED: "the {} signals a fault",
    Condition.NOT_REDUNDANT: "redundancy is lost or reduced",
}
_OF_A_SET = (Condition.INSUFFICIENT, Condition.NOT_REDUNDANT)
_OF_THE_FEED = (Condition.NO_INPUT, Condition.BAD_INPUT)
_ACTIONS = {Watches.SUPPLY: Action.CHECK_POWER, Watches.LEAK: Action.SERVICE}
_COLDEST_HOT_INLET_C = 25  # Not every list says which limit was passed.
_PLAUSIBLE_INLET_C = (-30, 90)  # A sensor that has come loose reads -128, 127 or 255.


def _judge(
    node: Node, watches: Watches, faults: Callable[[list[Sensor], Node], Iterator[Fault]]
) -> Iterator[Outcome]:
    chassis = node.snapshot.chassis
    if isinstance(chassis, Missing):
        yield _not_blinding(chassis)
        return
    if chassis.gap is not None:
        yield chassis.gap
    sensors = [s for s in chassis.sensors if s.watches is watches and not node.ignores(s.label)]
    yield from faults(sensors, node)
    yield PASS if any(s.condition is not Condition.EMPTY for s in sensors) else NOT_APPLICABLE


def _not_blinding(missing: Missing) -> Missing:
    """A node can be judged without its chassis."""
    return replace(missing, why=Why.FAILED) if missing.why is Why.TIMED_OUT else missing


def _chassis(node: Node) -> Chassis:
    return value_or(node.snapshot.chassis, Chassis())


def _evidence(sensors: list[Sensor]) -> list[Evidence]:
    return [Evidence(sensor.label, sensor.shown, source=sensor.source) for sensor in sensors]


def _quote(event: SensorEvent) -> Evidence:
    return Evidence(f"{event.label}, logged {event.stamp}", event.shown, source=event.source)


def _concerns(event: SensorEvent, sensor: Sensor) -> bool:
    if event.watches is not sensor.watches:
        return False
    if event.code is not None and sensor.code is not None:
        return event.code == sensor.code
    # A supply's wattage or temperature does not tell whether it has failed.
    return sensor.label.endswith(f" {event.label}") or (
        event.part == sensor.part and (event.label == sensor.label or not sensor.unit)
    )


def _logged(sensors: list[Sensor], node: Node) -> list[SensorEvent]:
    events = value_or(_chassis(node).events, ())
    return [e for e in events if not e.ended and any(_concerns(e, each) for each in sensors)]


def _troubled_parts(sensors: list[Sensor], node: Node) -> dict[str, list[Sensor]]:
    """Each part's most telling sensor comes first."""
    empty_bays = {
        sensor.part
        for sensor in _chassis(node).sensors
        if sensor.watches is Watches.SUPPLY and sensor.condition is Condition.EMPTY
    }
    parts: dict[str, list[Sensor]] = {}
    for sensor in sorted((s for s in sensors if s.condition.is_trouble), key=_rank):
        # An empty bay's fan and voltage read zero, which is below their limits.
        if not (sensor.part in empty_bays and sensor.value == 0):
            parts.setdefault(sensor.part, []).append(sensor)
    return parts


def _rank(each: Sensor | SensorEvent) -> int:
    return each.condition.rank


def _redundant_set(sensors: list[Sensor], node: Node) -> Iterator[Fault]:
    """A part at fault explains the redundancy that its set has lost."""
    whole = sorted((sensor for sensor in sensors if sensor.condition in _OF_A_SET), key=_rank)
    members = _troubled_parts([s for s in sensors if s.condition not in _OF_A_SET], node)
    is_short = bool(whole) and whole[0].condition is Condition.INSUFFICIENT
    for part, own in members.items():
        summary, advice = _summary(own[0]), None
        if own[0].condition in _OF_THE_FEED:
            advice = "check the cord, the PDU outlet and the breaker of <device>"
        if is_short:
            summary += ", and too few are left"
            advice = f"drain the node, and {advice or 'have <device> replaced'}"
        evidence = _evidence(own + whole) + [_quote(event) for event in _logged(own, node)]
        severity = Severity.FAIL if is_short else None
        yield Fault(Subject(part), summary, evidence, severity, advice=advice)
    if whole and not members:
        recent = [event for event in _logged(whole, node) if _is_recent(event, node)]
        evidence = _evidence(whole) + [_quote(event) for event in recent]
        subject = Subject(whole[0].part)
        if _has_one_supply(sensors) and not recent:
            summary = "only one is fitted, so there is no redundancy"
            yield Fault(subject, summary, evidence, Severity.INFO, Action.NONE, "nothing to do")
        else:
            advice = "look for one that is missing or unseated, in the BMC or at the rack"
            yield Fault(subject, _summary(whole[0]), evidence, advice=advice)


def _has_one_supply(sensors: list[Sensor]) -> bool:
    bays = [s for s in sensors if s.watches is Watches.SUPPLY and s.part.startswith("PSU")]
    empty = {sensor.part for sensor in bays if sensor.condition is Condition.EMPTY}
    return bool(empty) and len({sensor.part for sensor in bays} - empty) == 1


def _summary(sensor: Sensor) -> str:
    if sensor.watches is Watches.FAN and sensor.value == 0:
        return "the fan has stopped"
    is_limit = sensor.condition in (Condition.CRITICAL, Condition.DEGRADED)
    if sensor.watches is Watches.FAN and is_limit and not isinstance(sensor.value, Missing):
        return f"the fan is outside its limits, at {sensor.value:g} {sensor.unit}"
    return _SUMMARIES[sensor.condition].format(sensor.watches.value)


@rule("chassis.fan")
def fan(node: Node) -> Iterator[Outcome]:
    return _judge(node, Watches.FAN, _redundant_set)


@rule("chassis.supply")
def supply(node: Node) -> Iterator[Outcome]:
    return _judge(node, Watches.SUPPLY, _redundant_set)


@rule("chassis.inlet")
def inlet(node: Node) -> Iterator[Outcome]:
    return _judge(node, Watches.INLET, _inlet_faults)


def _inlet_faults(sensors: list[Sensor], node: Node) -> Iterator[Fault]:
    most, (lowest, highest) = node.thresholds.inlet_max_c, _PLAUSIBLE_INLET_C
    read = [(s, s.value) for s in sensors if not isinstance(s.value, Missing)]
    odd = [(s, degrees) for s, degrees in read if s.condition.is_trouble or degrees > most]
    real = [(s, degrees) for s, degrees in odd if lowest < degrees < highest]
    hot = [(s, degrees) for s, degrees in real if degrees > min(most, _COLDEST_HOT_INLET_C)]
    if hot:
        sensor, degrees = min(hot, key=lambda pair: (_rank(pair[0]), -pair[1]))
        expected = None if sensor.condition.is_trouble else f"at most {most:g} C"
        evidence = [Evidence(sensor.label, sensor.shown, expected, sensor.source)]
        summary = f"the air comes in too hot, at {degrees:g} C"
        severity = Severity.FAIL if sensor.condition is Condition.CRITICAL else None
        yield Fault(Subject(sensor.part), summary, evidence, severity)
    for sensor, degrees in odd:
        if (sensor, degrees) not in hot:
            doubt = "is outside its limits" if (sensor, degrees) in real else "cannot be right"
            summary = f"a reading of {degrees:g} C {doubt}"
            advice = "compare the sensor with a thermometer at the front of the node"
            evidence = _evidence([sensor])
            yield Fault(Subject(sensor.label), summary, evidence, None, Action.WATCH, advice)


@rule("chassis.leak")
def leak(node: Node) -> Iterator[Outcome]:
    return _judge(node, Watches.LEAK, _leak_faults)


def _leak_faults(sensors: list[Sensor], node: Node) -> Iterator[Fault]:
    for part, own in _troubled_parts(sensors, node).items():
        evidence = _evidence(own) + [_quote(event) for event in _logged(own, node)]
        # A voltage past its limit may as well be a broken sensor wire.
        if own[0].condition is Condition.CRITICAL and not own[0].unit:
            yield Fault(Subject(part), "the BMC reports a coolant leak", evidence)
        else:
            advice = "look at the node and its BMC now, and power it off if it is wet"
            summary = "a leak sensor is raised"
            yield Fault(Subject(part), summary, evidence, Severity.WARN, advice=advice)


def _is_recent(event: SensorEvent, node: Node) -> bool:
    """An entry from far in the future was made before the BMC's clock was put right."""
    return event.age_s is None or abs(event.age_s) <= node.thresholds.chassis_event_hours * 3600


@rule("chassis.event")
def logged_event(node: Node) -> Iterator[Outcome]:
    """The log speaks only for a part that no sensor speaks for."""
    chassis = node.snapshot.chassis
    events = _not_blinding(chassis) if isinstance(chassis, Missing) else chassis.events
    if isinstance(events, Missing):
        yield NOT_APPLICABLE if is_missing(events, Why.UNSUPPORTED) else events
        return
    parts: dict[str, list[tuple[bool, SensorEvent]]] = {}
    for event in events:
        sensors = [sensor for sensor in _chassis(node).sensors if _concerns(event, sensor)]
        is_shown = any(sensor.condition.is_trouble for sensor in sensors)
        if _is_recent(event, node) and not is_shown and not node.ignores(event.label):
            parts.setdefault(event.part, []).append((event.ended or bool(sensors), event))
    for part, own in parts.items():
        own.sort(key=lambda pair: (pair[0], _rank(pair[1])))
        is_over, event = own[0]
        evidence = [_quote(each) for _, each in own]
        is_timed = node.snapshot.time is not None and event.age_s is not None
        when = f" {duration(max(event.age_s or 0, 0))} ago" if is_timed else ""
        summary = f'the BMC logged "{event.shown}"{when}'
        if is_over:
            summary, advice = f"{summary}, which has ended", "look into it if it repeats"
            yield Fault(Subject(part), summary, evidence, Severity.INFO, Action.NONE, advice)
        else:
            action = _ACTIONS.get(event.watches, Action.CHECK_COOLING)
            yield Fault(Subject(part), f"{summary}, and no end to it", evidence, action=action)
    yield PASS
