"""Reads the list of faults, and fits each to a platform."""

import sys
from pathlib import Path
from string import Template
from typing import Any, Literal

import msgspec
from msgspec import Struct

from benchmarks.campaign.platforms import lacking

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).with_name("faults")


class Fault(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/campaign.md describes the keys. A near miss has no severity."""

    name: str
    area: str
    needs: tuple[str, ...] = ()
    alone: bool = False
    note: str = ""

    severity: Literal["", "warn", "fail", "warn or fail"] = ""
    only_warns_without: str = ""
    part: str = ""
    or_part: str = ""
    says: str = ""
    or_says: str = ""

    node: dict[str, Any] = {}
    change: tuple[dict[str, Any], ...] = ()
    files: dict[str, dict[str, Any]] = {}
    overwrite: dict[str, str] = {}
    kmsg: str = ""
    stuck: str = ""
    waits: bool = False
    config: str = ""
    baseline: bool = False
    evidence: str = ""
    slow: tuple[dict[str, Any], ...] = ()
    cuda: tuple[list[Any], ...] = ()

    @property
    def is_probed(self) -> bool:
        return bool(self.slow or self.cuda)

    @property
    def section(self) -> str:
        if not self.severity:
            return "near-misses"
        return "probes" if self.is_probed else "faults"


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text())


def load_faults(folder: Path = FOLDER) -> list[Fault]:
    faults = []
    for path in sorted(folder.glob("*.toml")):
        for kind, entries in read_toml(path).items():
            for name, entry in entries.items():
                fault = msgspec.convert({**entry, "name": name, "area": path.stem}, Fault)
                expects = bool(fault.severity), bool(fault.part or fault.says)
                if expects != {"fault": (True, True), "near_miss": (False, False)}.get(kind):
                    raise ValueError(
                        f"{path}: {kind}.{name}: a fault needs a severity and a part or words,"
                        " and a near_miss takes neither"
                    )
                faults.append(fault)
    return faults


def fitted(fault: Fault, platform: str, values: dict[str, Any]) -> Fault:
    """With its `$` names filled in, and only the changes that the platform can show."""
    entry = msgspec.to_builtins(fault)
    entry["change"] = [
        {key: value for key, value in change.items() if key != "needs"}
        for change in fault.change
        if not lacking(platform, change.get("needs", ()))
    ]
    if fault.only_warns_without and lacking(platform, (fault.only_warns_without,)):
        entry["severity"] = "warn"
    return msgspec.convert(_filled(entry, values), Fault)


def _filled(entry: Any, values: dict[str, Any]) -> Any:
    if isinstance(entry, dict):
        return {key: _filled(value, values) for key, value in entry.items()}
    if isinstance(entry, list | tuple):
        return [_filled(value, values) for value in entry]
    if not isinstance(entry, str):
        return entry
    if entry.startswith("$") and entry[1:] in values:  # A name alone keeps its type.
        return values[entry[1:]]
    return Template(entry).substitute(values)
