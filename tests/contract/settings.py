"""The keys of the config and of a baseline, read off the types that they are loaded into."""

from enum import Enum
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from nodevet.rules.profile import Profile
from nodevet.rules.service_config import ServiceConfig
from nodevet.rules.settings import Settings

_WORDS = {
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.StrType: "string",
    inspect.BoolType: "boolean",
}


class Key(NamedTuple):
    path: str  # * stands for a name of the user's own.
    takes: list[str]  # Types, and quoted values.
    default: Any = None


def config_keys():
    keys = [*_keys_of(Settings, Settings()), *_keys_of(ServiceConfig, ServiceConfig())]
    # The file names a profile, which Settings holds whole.
    own = [key for key in keys if not key.path.startswith("profile.")]
    return [Key("version", ["integer"]), Key("profile", ["string"]), *own]


def baseline_keys():
    """The file has a [[part]] for each of `parts`, and its own name for `name`."""
    keys = (key for key in _keys_of(Profile, None) if key.path != "name")
    own = [key._replace(path=key.path.replace("parts[]", "part[]")) for key in keys]
    return [Key("version", ["integer"]), *own]


def _keys_of(struct, defaults):
    return _walk(inspect.type_info(struct), (), defaults)


def _walk(kind, path, default):
    kinds = _alternatives(kind)
    first = kinds[0]
    if isinstance(first, inspect.StructType):
        for field in first.fields:
            own = None if field.default is msgspec.NODEFAULT else field.default
            inner = getattr(default, field.name, own)
            yield from _walk(field.type, (*path, field.encode_name), inner)
    elif isinstance(first, inspect.DictType):
        yield from _walk(first.value_type, (*path, "*"), None)
    elif isinstance(getattr(first, "item_type", None), inspect.StructType):
        yield from _walk(first.item_type, (*path[:-1], f"{path[-1]}[]"), None)
    else:
        takes = [word for each in kinds for word in _takes(each)]
        yield Key(".".join(path), takes, default.value if isinstance(default, Enum) else default)


def _alternatives(kind):
    if isinstance(kind, inspect.Metadata):
        return _alternatives(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [each for each in kind.types if not isinstance(each, inspect.NoneType)]
    return [kind]


def _takes(kind):
    if isinstance(kind, inspect.LiteralType):
        return [f'"{value}"' for value in sorted(kind.values)]
    if isinstance(kind, inspect.EnumType):
        return [f'"{each.value}"' for each in kind.cls]
    if isinstance(kind, inspect.CollectionType):
        return [
            f"list of {word}" for each in _alternatives(kind.item_type) for word in _takes(each)
        ]
    return [_WORDS[type(kind)]]
