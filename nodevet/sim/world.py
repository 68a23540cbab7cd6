"""A simulated node as a scenario's changes leave it."""

from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from nodevet.model.errors import InputError
from nodevet.model.gpu import Gpu, LinkState, NvLink
from nodevet.model.pci import Role, card_of
from nodevet.model.reading import Missing, Why, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.user_toml import require_known
from nodevet.sim.growth import grown
from nodevet.sim.healthy import UPTIME_S, healthy_node
from nodevet.sim.parts import INNER, SECTIONS, STEPS_UP, is_named, no_such_part, words_of
from nodevet.sim.scenario import Change, Scenario

_AS_NVML_SEES_IT = {"width": "pcie_width", "generation": "pcie_generation"}


class LogLine(NamedTuple):
    uptime_s: float
    text: str


class CallFault(NamedTuple):
    """Only a real NVML library can act this out, so only the test rig does."""

    pci: str | None  # None for every GPU, and for calls that concern none.
    call: str
    answer: str
    delay_ms: int


def moment_of(change: Change) -> float:
    """A change with no time was there before anyone looked, or since it was logged."""
    return change.after_s or (-change.logged_s_ago if change.log else -UPTIME_S)


class World:
    def __init__(self, scenario: Scenario, elapsed_s: float = 0) -> None:
        self._node = healthy_node(scenario.node)
        self.log = [LogLine(0, "Linux version 6.8.0 (simulated)")]
        self.log.append(
            LogLine(20, f"NVRM: loading NVIDIA UNIX Kernel Module  {scenario.node.driver}")
        )
        self.call_faults: list[CallFault] = []
        self._elapsed_s = elapsed_s
        self._growing: list[Change] = []
        for change in scenario.changes:
            if change.after_s <= elapsed_s:
                self.apply(change)

    def copy(self) -> "World":
        """One that can be changed apart from this."""
        other = copy(self)
        other.log, other.call_faults = list(self.log), list(self.call_faults)
        other._growing = list(self._growing)
        return other

    @property
    def snapshot(self) -> Snapshot:
        """Without its log."""
        return self.snapshot_at(self._elapsed_s, self._node)

    @property
    def parts(self) -> Snapshot:
        """As the scenario numbers them, and before anything is added to their readings."""
        return self._node

    def snapshot_at(self, elapsed_s: float, parts: Snapshot) -> Snapshot:
        for change in self._growing:
            parts = grown(parts, change, elapsed_s)
        # Scenarios keep a GPU's first number, but NVML closes the gaps.
        gpus = (replace(gpu, index=n) for n, gpu in enumerate(value_or(parts.gpus, ())))
        return replace(parts, gpus=tuple(gpus))

    def apply(self, change: Change) -> None:
        words = words_of(change.part)
        if change.add:
            self._growing.append(change)
        if words in (["host"], ["driver"], ["gds"]):
            part = _changed(getattr(self._node, words[0]), change.set)
            self._node = replace(self._node, **{words[0]: part})
        if len(words) < 2:
            self._happen(change, None)
            return
        if words[0] == "nvswitch":
            switches = [d for d in self._members("pci") if d.role is Role.NVSWITCH]
            if int(words[1]) >= len(switches):
                raise no_such_part(change.part)
            words[:2] = "pci", switches[int(words[1])].address
        section, key = SECTIONS[words[0]]
        parts = [p for p in self._members(section) if is_named(p, key, words[1])]
        if not parts:
            raise no_such_part(change.part)
        for part in parts:
            address = value_or(getattr(part, "address", getattr(part, "pci", None)), None)
            if words[2:] and words[2] in STEPS_UP:
                address = self._above(str(address), STEPS_UP[words[2]])
            if words[2:] == ["links"]:
                self._cut_switch(str(address), change)
            elif section == "pci" or (words[2:] and words[2] in STEPS_UP):
                self._change_pci(str(address), change)
            elif change.remove and words[2:3] == ["link"]:
                for link in _inner(part, words[2:], change):
                    self._cut_link(part, link.index)
            elif change.remove and address:
                self._change_pci(address, change)
            else:
                self._change_member(section, part, words[2:], change)
            self._happen(change, address)

    def _members(self, section: str) -> tuple[Any, ...]:
        return tuple(value_or(getattr(self._node, section), ()))

    def _rewrite(self, section: str, edit: Callable[[Any], Any]) -> None:
        """`edit` returns each member's replacement, or None to remove it."""
        members = tuple(filter(None, map(edit, self._members(section))))
        self._node = replace(self._node, **{section: members})

    def _above(self, address: str, steps: int) -> str:
        parents = {device.address: device.parent for device in self._members("pci")}
        while steps and parents[address]:
            address, steps = parents[address], steps - 1
        return address

    def _change_member(self, section: str, part: Any, inner: list[str], change: Change) -> None:
        if inner:
            field, named = INNER[inner[0]][0], _inner(part, inner, change)
            members = tuple(
                _changed(each, change.set) if each in named else each
                for each in value_or(getattr(part, field), ())
            )
            new = replace(part, **{field: members}) if members else part
        else:
            new = None if change.unlist or change.remove else _changed(part, change.set)
        self._rewrite(section, lambda each: new if each is part else each)

    def _change_pci(self, address: str, change: Change) -> None:
        if change.remove:
            self._unplug(address)
            return
        self._rewrite("pci", lambda d: _changed(d, change.set) if d.address == address else d)
        # Both ends of a link, every function of the card, and NVML all see the same link.
        link = {name: value for name, value in change.set.items() if name in _AS_NVML_SEES_IT}
        slot = self._above(address, 1)
        self._rewrite("pci", lambda d: _changed(d, link) if slot in (d.address, d.parent) else d)
        seen = {_AS_NVML_SEES_IT[name]: value for name, value in link.items()}
        self._rewrite("gpus", lambda gpu: _changed(gpu, seen) if gpu.pci == address else gpu)

    def _unplug(self, address: str) -> None:
        devices = self._members("pci")
        bridge = any(d.address == address and d.role is Role.BRIDGE for d in devices)
        gone = (
            {address}
            if bridge
            else {d.address for d in devices if card_of(d.address) == card_of(address)}
        )
        for device in devices:  # In bus order, so parents come first.
            if device.parent in gone:
                gone.add(device.address)
        self._rewrite("pci", lambda device: None if device.address in gone else device)
        for section in ("gpus", "nics", "nvme"):
            self._rewrite(section, lambda part: None if part.pci in gone else part)
        self._take_down(lambda gpu, link: link.far_pci in gone)

    def _cut_link(self, gpu: Gpu, number: int) -> None:
        far = value_or(gpu.nvlinks, ())[number].far_pci
        self._take_down(lambda each, link: each.pci == gpu.pci and link.index == number)
        for peer in (each for each in self._members("gpus") if each.pci == far):
            back = next((link for link in peer.nvlinks if link.far_pci == gpu.pci), None)
            self._take_down(lambda each, link: link is back)  # noqa: B023

    def _cut_switch(self, address: str, change: Change) -> None:
        if not change.remove:
            raise InputError(f"{change.part!r} can only be removed", help="write remove = true")
        self._take_down(lambda gpu, link: link.far_pci == address)

    def _take_down(self, is_cut: Callable[[Gpu, NvLink], bool]) -> None:
        def edit(gpu: Gpu) -> Gpu:
            links = (
                NvLink(source=x.source, index=x.index, state=LinkState.DOWN)
                if is_cut(gpu, x)
                else x
                for x in value_or(gpu.nvlinks, ())
            )
            return replace(gpu, nvlinks=tuple(links))

        self._rewrite("gpus", edit)

    def _happen(self, change: Change, address: str | None) -> None:
        if change.call:
            self.call_faults.append(CallFault(address, change.call, change.answer, change.delay_ms))
        if change.log:
            text = change.log.replace("{pci}", address or "").replace(
                "{card}", card_of(address or "")
            )
            at = UPTIME_S + change.after_s - (0 if change.after_s else change.logged_s_ago)
            self.log += [LogLine(at + n / 1000, text) for n in range(change.repeat)]


def _inner(part: Any, words: list[str], change: Change) -> list[Any]:
    field, key = INNER[words[0]]
    named = [each for each in value_or(getattr(part, field), ()) if is_named(each, key, words[1])]
    if not named and "*" not in change.part:
        raise no_such_part(change.part)
    return named


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _changed(part: Any, values: dict[str, Any]) -> Any:
    kind: Any = type(part)
    types = _field_types(kind)
    require_known(values, types, "scenario", "set")
    converted = {}
    for name, value in values.items():
        try:
            converted[name] = _value(value, types[name])
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise InputError(f"scenario: set.{name} cannot be {value!r}: {error}") from None
    return replace(part, **converted)


def _value(value: Any, kind: Any) -> Any:
    if isinstance(value, dict) and "missing" in value:
        return Missing(
            Why(value["missing"]), value.get("detail", "simulated"), code=value.get("code")
        )
    present = next(iter(getattr(kind, "__args__", ())), kind) if "Missing" in str(kind) else kind
    if isinstance(value, dict) and getattr(present, "__origin__", None) is tuple:
        value = list(value.items())  # Counters are pairs, but read better as a table.
    return msgspec.convert(value, present)
