"""Compares a node, part by part, with a known-good one."""

import re
from collections.abc import Iterator
from functools import partial

from nodevet.checks.known_parts import CAPACITIES, IDENTITY, PORT_RATE, known_parts
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import listed
from nodevet.checks.registry import rule
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.reading import Missing, Why, value_or
from nodevet.rules.profile import Fact, KnownPart, Profile

RULES = ("baseline.missing", "baseline.degraded", "baseline.drift", "baseline.swapped")
_MEMORY_SLACK = 0.02
_MINOR_KINDS = ("host", "nvme")
_PORT_RATE = re.compile(PORT_RATE.format("[0-9]+"))
_UNSEEN = Missing(Why.ABSENT, "the evidence does not show all that the baseline lists")
Verdicts = Iterator[tuple[str, Outcome]]


def _outcomes(rule_id: str, node: Node) -> list[Outcome]:
    return [outcome for name, outcome in node.once(_compare) if name == rule_id] or [NOT_APPLICABLE]


def _compare(node: Node) -> list[tuple[str, Outcome]]:
    baseline = next((profile for profile in node.profiles if profile.parts), None)
    return list(_differences(baseline, node)) if baseline else []


def _pair_up(
    then: list[KnownPart], now: list[KnownPart]
) -> list[tuple[KnownPart | None, KnownPart | None]]:
    """By address, which a lost sibling does not shift as it does names."""
    pairs: list[tuple[KnownPart | None, KnownPart | None]] = []
    for kind in dict.fromkeys(part.kind for part in (*then, *now)):
        old, new = ([part for part in parts if part.kind == kind] for parts in (then, now))
        by_place = {part.pci or part.name: part for part in new}
        gone = []
        for part in old:
            match = by_place.pop(part.pci or "", None) or by_place.pop(part.name, None)
            pairs += [(part, match)] if match else []
            gone += [] if match else [part]
        if len(gone) == len(by_place):  # The buses were renumbered, or a card was moved.
            pairs += zip(gone, by_place.values(), strict=True)
        else:
            pairs += [(part, None) for part in gone] + [(None, part) for part in by_place.values()]
    return pairs


def _differences(baseline: Profile, node: Node) -> Verdicts:
    source = f"baseline {baseline.name}"
    then = [part for part in baseline.parts if not node.ignores(part.name, part.pci)]
    pairs = _pair_up(then, known_parts(node))
    same_machine = any(
        old and new and old.kind == "host" and _is_same(old, new) for old, new in pairs
    )
    for old, new in pairs:
        if old and new:
            yield from _changes(old, new, same_machine, source, node)
        elif new:
            evidence = [Evidence("part", "present", "absent", source)]
            yield "baseline.drift", Fault(_subject(new, node), "is not in the baseline", evidence)
        elif old:
            yield "baseline.missing", _missing(old, same_machine, source, node)


def _is_same(old: KnownPart, new: KnownPart) -> bool:
    shared = [key for key in ("serial", "hostname") if key in old.facts and key in new.facts]
    # Some makers give every board one placeholder serial, so the name must agree too.
    return bool(shared) and all(old.facts[key] == new.facts[key] for key in shared)


def _subject(part: KnownPart, node: Node) -> Subject:
    return Subject(part.name, part.pci, node.subject_at(part.pci, part.kind).detail)


def _missing(old: KnownPart, same_machine: bool, source: str, node: Node) -> Outcome:
    section = {"gpu": "gpus", "nic": "nics"}.get(old.kind, "pci")
    if not (node.is_complete(section) or (old.kind == "gpu" and node.is_complete("pci"))):
        return Unread(_UNSEEN, old.name)
    keys = ("model", *IDENTITY) if same_machine else ("model",)
    detail = listed(f"{key} {old.facts[key]}" for key in keys if key in old.facts)
    subject = Subject(
        old.name if old.kind in ("switch", "nvswitch") else f"former {old.name}", old.pci, detail
    )
    evidence = [Evidence("part", "absent", "present", source)]
    return Fault(
        subject, "the part is gone", evidence, Severity.WARN if old.kind in _MINOR_KINDS else None
    )


def _rule_for(key: str, before: Fact, after: Fact) -> str | None:
    if before == after:
        return None
    if key in IDENTITY:
        return "baseline.swapped"
    if isinstance(before, str) or isinstance(after, str):
        return "baseline.drift"
    if key == "memory_gib" and abs(after - before) <= max(before * _MEMORY_SLACK, 1):
        return None
    lower = after < before and (key in CAPACITIES or _PORT_RATE.fullmatch(key))
    return "baseline.degraded" if lower else "baseline.drift"


def _changes(
    old: KnownPart, new: KnownPart, same_machine: bool, source: str, node: Node
) -> Verdicts:
    before, after = dict(old.facts), dict(new.facts)
    own = {"gpu": ("gpus", "uuid"), "nic": ("nics", "name")}.get(old.kind)
    unlisted = own and node.is_complete(own[0]) and own[1] in before and own[1] not in after
    if unlisted and not node.gpu_at(new.pci):
        evidence = Evidence("part", "only on the PCI bus", "present", source)
        summary = "the part is on the PCI bus, but its driver no longer lists it"
        yield (
            "baseline.missing",
            Fault(_subject(new, node), summary, [evidence], None, Action.REBOOT),
        )
        return
    if old.pci and new.pci:
        before["address"], after["address"] = old.pci, new.pci
    changed: dict[str | None, list[Evidence]] = {}
    for key in (key for key in before if key in after and (same_machine or key not in IDENTITY)):
        evidence = Evidence(key, _spelt(after[key]), _spelt(before[key]), source)
        changed.setdefault(_rule_for(key, before[key], after[key]), []).append(evidence)
    if any(key not in after and key not in IDENTITY for key in before):
        yield "baseline.drift", Unread(_UNSEEN, new.name)
    yield "baseline.missing", PASS
    for name in RULES[1:]:
        if name not in changed:
            yield name, PASS if same_machine or name != "baseline.swapped" else NOT_APPLICABLE
            continue
        summary = listed((f"{e.what} is {e.seen}, was {e.expected}" for e in changed[name]), 3)
        fault = partial(Fault, _subject(new, node), summary, changed[name])
        if name == "baseline.swapped":
            yield name, Fault(_subject(new, node), "the part has been swapped", changed[name])
        elif name == "baseline.degraded" and _only_resting(old, new, changed[name], node):
            yield name, fault(Severity.WARN, Action.WATCH, "look again while it is in use")
        elif name == "baseline.degraded" and new.kind in _MINOR_KINDS:
            yield (
                name,
                fault(Severity.WARN, Action.SERVICE, "find out what was taken out or has failed"),
            )
        else:
            yield name, fault()


def _only_resting(old: KnownPart, new: KnownPart, changes: list[Evidence], node: Node) -> bool:
    """The link of an idle GPU may have slowed to save power, and a spare adapter's is unused."""
    if gpu := node.gpu_at(new.pci):
        idle = value_or(gpu.utilization_percent, 0) < node.thresholds.busy_percent
        return idle and all(change.what == "pcie_generation" for change in changes)
    rates = [fact for key, fact in old.facts.items() if _PORT_RATE.fullmatch(key)]
    return bool(rates) and not any(rates)


def _spelt(fact: Fact) -> str:
    if isinstance(fact, bool):
        return "on" if fact else "off"
    return f"{fact:g}" if isinstance(fact, float) else str(fact)


for _name in RULES:
    rule(_name)(partial(_outcomes, _name))
