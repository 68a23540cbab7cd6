"""Reads TOML that a person wrote, and names each mistake in their terms."""

import codecs
import math
import os
import stat
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.rules.data import tomllib

S = TypeVar("S")
MAX_BYTES = 1 << 20
_NO_BREAK_SPACE = "\u00a0"
_SECRET_KEYS = ("notify", "notify.webhook", "notify.command")
_KINDS: dict[type, str] = {str: "this text", list: "this list", dict: "this table"}


def read_toml(path: str, newest_version: int) -> dict[str, Any]:
    """The file's tables, without its `version` key."""
    text = read_text(path)
    try:
        document = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except tomllib.TOMLDecodeError as error:
        curly = any(quote in text for quote in "\u201c\u201d\u2018\u2019")
        hint = "replace the curly quotation marks with straight ones" if curly else ""
        raise InputError(f"{path}: not valid TOML: {error}", help=hint) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: a value is too long or nested too deeply") from None
    version = document.pop("version", 1)
    if type(version) is not int or not 1 <= version <= newest_version:
        raise InputError(
            f"{path}: version is {version!r}, and this nodevet reads up to {newest_version}",
            help=f"upgrade nodevet, or write: version = {newest_version}",
        )
    return document


def read_text(path: str) -> str:
    return _decode(_read_bytes(path)).replace(_NO_BREAK_SPACE, " ")


def _read_bytes(path: str) -> bytes:
    try:
        # A named pipe with no writer would block in open() for ever.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
                os.set_blocking(file.fileno(), True)
            data = file.read(MAX_BYTES + 1) or b""
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB for a TOML file")
    return data


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def require_known(keys: Iterable[str], valid: Iterable[str], path: str, table: str = "") -> None:
    choices = set(valid)
    for key in keys:
        if key not in choices:
            name = f"{table}.{key}" if table else key
            raise InputError(f"{path}: unknown key {name}", help=nearest_spelling(key, choices))


def require_table(value: object, path: str, key: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise InputError(
            f"{path}: {key} must be a table, not {_shown(value, key)}", help=f"write [{key}]"
        )
    return value


def convert_table(value: object, kind: type[S], path: str, table: str) -> S:
    """A struct from a TOML table, with each key checked alone so that its error can name it."""
    entries = require_table(value, path, table)
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}  # type: ignore[type-var,unused-ignore,arg-type]
    require_known(entries, fields, path, table)
    prefix = f"{table}." if table else ""
    for name, field in fields.items():
        if field.required and name not in entries:
            raise InputError(f"{path}: {prefix}{name} is missing")
    values = {
        fields[key].name: convert_value(entry, fields[key].type, path, prefix + key)
        for key, entry in entries.items()
    }
    return kind(**values)


def convert_value(value: object, kind: Any, path: str, key: str) -> Any:
    try:
        if isinstance(value, float) and not math.isfinite(value):
            raise msgspec.ValidationError
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        wanted = _wanted(inspect.type_info(kind))
        hint = ""
        if isinstance(wanted, inspect.EnumType) and isinstance(value, str):
            hint = nearest_spelling(value, (str(member.value) for member in wanted.cls))
        raise InputError(
            f"{path}: {key} must be {_describe(wanted)}, not {_shown(value, key)}", help=hint
        ) from None


def _shown(value: object, key: str) -> str:
    """An error reaches logs and monitors, and a URL or a command may hold a token."""
    if key in _SECRET_KEYS or "://" in repr(value):
        return f"{_KINDS.get(type(value), 'this value')} (not shown: it may hold a secret)"
    return repr(value)


def _wanted(info: inspect.Type) -> inspect.Type:
    return info.types[0] if isinstance(info, inspect.UnionType) else info


def _describe(info: inspect.Type) -> str:
    if isinstance(info, inspect.IntType | inspect.FloatType):
        noun = "a whole number" if isinstance(info, inspect.IntType) else "a number"
        if info.ge is not None and info.le is not None:
            return f"{noun} from {info.ge:,} to {info.le:,}"
        return noun if info.ge is None else f"{noun} of {info.ge:g} or more"
    if isinstance(info, inspect.EnumType):
        return "one of " + ", ".join(f'"{member.value}"' for member in info.cls)
    if isinstance(info, inspect.LiteralType):
        return "one of " + ", ".join(f'"{choice!s}"' for choice in info.values)
    if isinstance(info, inspect.VarTupleType):
        return f"a list in square brackets, each item {_describe(info.item_type)}"
    if isinstance(info, inspect.BoolType):
        return "true or false"
    return "text in quotes" if isinstance(info, inspect.StrType) else "a table"
