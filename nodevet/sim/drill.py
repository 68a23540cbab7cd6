"""The drill format: scenarios with a question, an answer and an explanation."""

import os
import re
from random import Random
from typing import Any

from msgspec import Struct

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.model.findings import Action
from nodevet.model.gpu import FarEnd
from nodevet.model.pci import Role
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot
from nodevet.model.storage import Gds
from nodevet.rules.user_toml import (
    convert_table,
    convert_value,
    read_toml,
    require_known,
    require_table,
)
from nodevet.sim.healthy import healthy_node
from nodevet.sim.scenario import SCENARIO_VERSION, Scenario, parse_scenario, tables
from nodevet.sim.world import World

_FOLDER = os.path.join(os.path.dirname(__file__), "drills")
_SCENARIO_KEYS = ("base", "node", "change", "job")
_LEFT_TO_THE_WORLD = ("pci", "card")
_SETTLING_S = 25  # After the last change, by when an incident has opened.
_PAGING_S = 10
_LONGEST_S = 3600
_MOST_CHANGES = 200


class Lesson(Struct, frozen=True, kw_only=True):
    name: str
    alert: str  # What the engineer is told, which must not give the answer away.
    part: str
    action: Action
    explanation: str
    wrong: dict[str, str] = {}  # Why a tempting part or action is not the answer.


class Drill(Struct, frozen=True, kw_only=True):
    """One variant of a drill, with its parts drawn."""

    name: str
    seed: int
    title: str
    question: str
    variants: int
    scenario: Scenario
    lesson: Lesson
    parts: dict[str, str]  # The choices, each with its PCI address where it has one.
    actions: dict[Action, str]  # The choices, each with when it is the right one.

    @property
    def alerted_s(self) -> float:
        """A page comes once the first sign has had a moment to show."""
        coming = [change.after_s for change in self.scenario.changes if change.after_s > 0]
        return min(max(coming), min(coming) + _PAGING_S) if coming else 0

    @property
    def unfolded_s(self) -> int:
        return int(max([0, *(change.after_s for change in self.scenario.changes)])) + _SETTLING_S


def drill_names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER))


def load_drill(name: str, seed: int) -> Drill:
    """`name` is that of a built-in drill, or a file's. Seeds take the variants in turn."""
    path = _path_of(name)
    document = read_toml(path, SCENARIO_VERSION)
    require_known(document, ("title", "question", "actions", "variant"), path)
    for key in ("title", "question", "actions", "variant"):
        if not document.get(key):
            raise InputError(f"{path}: {key} is missing")
    variants = tables(document, "variant", path)
    where = f"{path}: variant {seed % len(variants) + 1}"
    variant = variants[seed % len(variants)]
    shape: dict[str, Any] = {key: variant[key] for key in ("base", "node") if key in variant}
    healthy = healthy_node(parse_scenario(shape, where).node)
    variant = _filled(variant, _draw(healthy, Random(seed)), where)
    scenario = {key: variant.pop(key) for key in _SCENARIO_KEYS if key in variant}
    scenario["node"] = {"hostname": "drill-node", **scenario.get("node", {})}
    drill = Drill(
        name=name,
        seed=seed,
        title=convert_value(document["title"], str, path, "title"),
        question=convert_value(document["question"], str, path, "question"),
        variants=len(variants),
        scenario=parse_scenario(scenario, where),
        lesson=convert_table(variant, Lesson, where, ""),
        parts=_choices(healthy),
        actions={
            convert_value(key, Action, path, "a key of actions"): convert_value(
                text, str, path, f"actions.{key}"
            )
            for key, text in require_table(document["actions"], path, "actions").items()
        },
    )
    _require_playable(drill, where)
    return drill


def _path_of(name: str) -> str:
    if name in drill_names():
        return os.path.join(_FOLDER, f"{name}.toml")
    if os.path.lexists(name) or os.sep in name or name.endswith(".toml"):
        return name
    raise InputError(f"there is no drill {name!r}", help=nearest_spelling(name, drill_names()))


def _require_playable(drill: Drill, where: str) -> None:
    lesson, actions = drill.lesson, [action.value for action in drill.actions]
    for key, value, choices in (
        ("part", lesson.part, [*drill.parts]),
        ("action", lesson.action.value, actions),
        *(("wrong", key, [*drill.parts, *actions]) for key in lesson.wrong),
    ):
        if value not in choices:
            hint = nearest_spelling(value, choices)
            raise InputError(f"{where}: {key} {value!r} is not one of the choices", help=hint)
    if drill.unfolded_s - _SETTLING_S > _LONGEST_S or len(drill.scenario.changes) > _MOST_CHANGES:
        raise InputError(
            f"{where}: a drill may have {_MOST_CHANGES} changes, within {_LONGEST_S} seconds"
        )
    try:
        _ = World(drill.scenario, drill.unfolded_s).snapshot
    except InputError as error:
        cause = str(error).removeprefix("scenario: ")
        raise InputError(f"{where}: {cause}", help=error.help) from None


def _edge(one: int | None, other: int | None) -> str:
    return "GPU {} to GPU {}".format(*sorted((one or 0, other or 0)))


def _switches(node: Snapshot) -> list[str]:
    return [each.address for each in value_or(node.pci, ()) if each.role is Role.NVSWITCH]


def _choices(node: Snapshot) -> dict[str, str]:
    """Named as the checks name them."""
    gpus = value_or(node.gpus, ())
    numbers = {gpu.pci: gpu.index for gpu in gpus}
    edges = {
        _edge(gpu.index, numbers[link.far_pci]): ""
        for gpu in gpus
        for link in value_or(gpu.nvlinks, ())
        if link.far_end is FarEnd.GPU
    }
    switches = {f"{Role.NVSWITCH.value} {address}": address for address in _switches(node)}
    return {
        **{gpu.label: str(gpu.pci) for gpu in gpus},
        **edges,
        **switches,
        **({"fabric manager": ""} if switches else {}),
        **{nic.name: str(nic.pci) for nic in value_or(node.nics, ())},
        **{drive.name: str(drive.pci) for drive in value_or(node.nvme, ())},
        **_storage_choices(node),
        "host": "",
    }


def _data_drives(node: Snapshot) -> dict[str, str]:
    """Each with the port above it."""
    ports = {device.address: device.parent for device in value_or(node.pci, ())}
    mounts = (mount for mount in value_or(node.mounts, ()) if mount.mount != "/")
    names = {name for mount in mounts for name in value_or(mount.drives, ())}
    drives = (drive for drive in value_or(node.nvme, ()) if drive.name in names)
    return {drive.name: ports[str(drive.pci)] or "" for drive in drives}


def _storage_choices(node: Snapshot) -> dict[str, str]:
    mounts = [mount.mount for mount in value_or(node.mounts, ()) if mount.mount != "/"]
    if value_or(node.gds, Gds()).nvidia_fs is not True:
        return dict.fromkeys([*mounts, "storage"] if mounts else [], "")
    ports = {f"PCIe port {port}": port for port in _data_drives(node).values() if port}
    return {**dict.fromkeys([*mounts, "storage", "nvidia-fs", "cufile.json"], ""), **ports}


def _draw(node: Snapshot, random: Random) -> dict[str, object]:
    """The placeholders that this node can fill."""
    gpus = list(value_or(node.gpus, ()))
    drawn = random.sample(gpus, min(len(gpus), 3))
    names: dict[str, object] = {
        name: gpu.index for name, gpu in zip(("gpu", "other", "third"), drawn, strict=False)
    }
    if drawn and (links := [link for link in value_or(drawn[0].nvlinks, ()) if link.is_up]):
        link = random.choice(links)
        names["link"] = link.index
        for peer in (gpu for gpu in gpus if gpu.pci == link.far_pci):
            names |= {"peer": peer.index, "edge": _edge(drawn[0].index, peer.index)}
    if switches := _switches(node):
        names["switch"], names["switch_pci"] = random.choice(list(enumerate(switches)))
    for name, parts in (("nic", value_or(node.nics, ())), ("drive", value_or(node.nvme, ()))):
        if parts:
            names[name] = random.choice([part.name for part in parts])
    if ports := _data_drives(node):
        first, *others = random.sample(list(ports), min(len(ports), 2))
        names |= {"drive": first, "drive_port": ports[first]}
        names |= {"other_drive": others[0]} if others else {}
    return names


def _filled(value: Any, names: dict[str, object], where: str) -> Any:
    def fill(match: re.Match[str]) -> str:
        if match[1] in _LEFT_TO_THE_WORLD:
            return match[0]
        if match[1] not in names:
            hint = nearest_spelling(match[1], [*names, *_LEFT_TO_THE_WORLD])
            raise InputError(f"{where}: this node has nothing to put for {match[0]}", help=hint)
        return str(names[match[1]])

    if isinstance(value, dict):
        return {_filled(k, names, where): _filled(v, names, where) for k, v in value.items()}
    if isinstance(value, list):
        return [_filled(each, names, where) for each in value]
    return re.sub(r"\{([a-z_]+)\}", fill, value) if isinstance(value, str) else value
