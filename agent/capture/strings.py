"""Rewrites every string in a model object, whatever fields the model has."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from nodevet.model.history import Bucket

T = TypeVar("T")
Edit = Callable[[str, str], str]  # From a field, such as Gpu.serial, and one of its strings.


def rewrite(value: T, edit: Edit, field: str = "") -> T:
    if isinstance(value, Bucket):  # There are many thousands, and they hold only numbers.
        return cast(T, value)
    result: Any = value
    if isinstance(value, str):
        result = edit(field, value)
    elif isinstance(value, Struct):
        owner = type(value).__name__
        changes = {
            name: new
            for name in value.__struct_fields__
            if (new := rewrite(old := getattr(value, name), edit, f"{owner}.{name}")) is not old
        }
        result = replace(value, **changes)
    elif isinstance(value, dict) and field.endswith(".labels"):  # Keyed by UUID or GUID.
        result = {edit(field, key): edit(field, label) for key, label in value.items()}
    elif isinstance(value, dict):
        named = not field.endswith(".cites")  # Those are keyed by fields that they do not hold.
        result = {k: rewrite(v, edit, f"{field}.{k}" if named else field) for k, v in value.items()}
    elif isinstance(value, tuple) and (names := getattr(value, "_fields", None)):
        owner, pairs = type(value).__name__, zip(names, value, strict=True)
        result = type(value)(*(rewrite(each, edit, f"{owner}.{name}") for name, each in pairs))
    elif isinstance(value, tuple | list | frozenset):
        result = type(value)(rewrite(each, edit, field) for each in value)
    # An untouched default must stay the same object, or it would be written out in full.
    return value if result == value else cast(T, result)


def strings_in(value: object) -> list[tuple[str, str]]:
    found = []

    def note(field: str, text: str) -> str:
        found.append((field, text))
        return text

    rewrite(value, note)
    return found
