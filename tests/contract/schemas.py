"""Makes the JSON Schemas from shapes/*.toml.

A table is an object, and each key is `[type, description]`, with a third word if it may be absent.
A type is a JSON type, another table, a set of values named below, `[type]` for a list or `{type}`
for a map. `?` after it allows null. `_with` takes in another table's keys, and a table with
`_printed_by` is a whole document.
"""

from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import msgspec

from nodevet.agent.tell.notice import Change
from nodevet.fleet.records import Lapse
from nodevet.model.events import Kind
from nodevet.model.findings import Action, Severity, Status, Verdict
from nodevet.model.metrics import Metric
from nodevet.model.probes import Unit
from nodevet.model.record import Cause
from nodevet.report.as_json import SCHEMA
from nodevet.topology.graph import PathClass


def _values(enum):
    return [each.value for each in enum]


# Programs branch on these, so they never grow.
CLOSED = {"Verdict": _values(Verdict), "Severity": _values(Severity), "Status": _values(Status)}
# A release may add to these, so a schema gives them as examples.
GROWING = {
    "Action": _values(Action),
    "Cause": _values(Cause),
    "Change": list(get_args(Change)),
    "EventKind": _values(Kind),
    "Lapse": _values(Lapse),
    "MetricKind": list(get_args(get_type_hints(Metric)["kind"])),
    "PathClass": _values(PathClass),
    "Unit": _values(Unit),
}
_PLAIN = {
    **{name: {"type": name} for name in ("string", "integer", "number", "boolean")},
    **{name: {"type": "string", "enum": values} for name, values in CLOSED.items()},
    **{name: {"type": "string", "examples": values} for name, values in GROWING.items()},
    "version": {"type": "integer", "const": SCHEMA},
    "time": {
        "type": "string",
        "format": "date-time",
        "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$",
    },
}


@cache
def shapes():
    files = sorted(Path(__file__).with_name("shapes").glob("*.toml"))
    return {k: v for file in files for k, v in msgspec.toml.decode(file.read_bytes()).items()}


def documents():
    return {name: shape for name, shape in sorted(shapes().items()) if "_printed_by" in shape}


def keys_of(name):
    shape = shapes()[name]
    own = {key: entry for key, entry in shape.items() if not key.startswith("_")}
    return (keys_of(shape["_with"]) if "_with" in shape else {}) | own


def schema(name, strict=False):
    """Strict, it refuses the keys and values that only a later release may print."""
    definitions = {}

    def of_object(shape):
        keys = keys_of(shape)
        return {
            "type": "object",
            "required": [key for key, entry in keys.items() if len(entry) == 2],
            "properties": {k: {"description": e[1], **of_type(e[0])} for k, e in keys.items()},
            **({"additionalProperties": False} if strict else {}),
        }

    def of_type(kind):
        if kind.endswith("?"):
            inner = of_type(kind[:-1])
            if "$ref" in inner or "enum" in inner:
                return {"anyOf": [inner, {"type": "null"}]}
            return {**inner, "type": [inner["type"], "null"]}
        if kind.startswith("["):
            return {"type": "array", "items": of_type(kind[1:-1])}
        if kind.startswith("{"):
            return {"type": "object", "additionalProperties": of_type(kind[1:-1])}
        if strict and kind in GROWING:
            return {"type": "string", "enum": GROWING[kind]}
        if kind in _PLAIN:
            return _PLAIN[kind]
        if kind not in definitions:
            definitions[kind] = {}  # A finding holds findings.
            definitions[kind] = of_object(kind)
        return {"$ref": f"#/$defs/{kind}"}

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"nodevet {name}",
        "description": f"{shapes()[name]['_about']} A later release may add keys.",
        **of_object(name),
        **({"$defs": definitions} if definitions else {}),
    }


def key_paths(name, above="", within=()):
    """Each key as jq would reach it, with its type."""
    for key, (kind, _, *optional) in keys_of(name).items():
        inner, path = kind.strip("[]{}?"), f"{above}.{key}"
        told = "object" if inner in shapes() else _PLAIN[inner].get("format", _PLAIN[inner]["type"])
        yield " ".join([path, kind.replace(inner, told), *optional])
        if inner in shapes() and inner not in within:
            depth = kind.count("[") + kind.count("{")
            yield from key_paths(inner, path + "[]" * depth, (*within, inner))


def filled_keys(value, kind):
    """The shape and name of each key that holds more than null or an empty list."""
    kind = kind.removesuffix("?")
    if value is None:
        return
    if kind[0] in "[{":
        for each in value.values() if kind[0] == "{" else value:
            yield from filled_keys(each, kind[1:-1])
    elif kind in shapes():
        for key, (inner, *_) in keys_of(kind).items():
            if value.get(key) not in (None, [], {}):
                yield home_of(kind, key), key
                yield from filled_keys(value[key], inner)


def home_of(name, key):
    return name if key in shapes()[name] else home_of(shapes()[name]["_with"], key)
