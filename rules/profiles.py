"""Loads the built-in platform profiles, and profiles or baselines from a file."""

import os
from functools import cache

import msgspec

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.rules.data import packaged_names, packaged_text, tomllib
from nodevet.rules.profile import Expect, KnownPart, Match, Profile
from nodevet.rules.trusted_paths import require_trusted

PROFILE_VERSION = 1
NO_PROFILE = Profile(name="none")
_KEYS = ("version", "title", "source", "match", "expect", "unverified", "part")


def platform_names() -> list[str]:
    return packaged_names("platforms")


@cache
def platforms_for(gpu_ids: frozenset[int]) -> list[Profile]:
    """Parses only the files that name one of these GPUs, since start-up time counts."""
    spellings = [f"{each:#06x}" for each in gpu_ids]
    texts = {name: packaged_text(f"platforms/{name}") for name in platform_names() if spellings}
    return [
        _platform(name, text) for name, text in texts.items() if any(s in text for s in spellings)
    ]


def _platform(name: str, text: str) -> Profile:
    return msgspec.convert({**tomllib.loads(text), "name": name}, Profile)


def load_profile(name_or_path: str, where: str, beside: str = "", guarded: bool = True) -> Profile:
    """A relative path starts from the folder `beside`."""
    path = os.path.join(beside, name_or_path)
    if name_or_path == NO_PROFILE.name:
        return NO_PROFILE
    if name_or_path in platform_names():
        return _platform(name_or_path, packaged_text(f"platforms/{name_or_path}"))
    if not os.path.lexists(path) and "/" not in name_or_path and "." not in name_or_path:
        hint = nearest_spelling(name_or_path, platform_names())
        raise InputError(f"{where}: {name_or_path!r} is no platform and no file", help=hint)
    if guarded:
        require_trusted(path, "the profile")
    return read_profile(path)


def read_profile(path: str) -> Profile:
    from nodevet.rules.user_toml import convert_table, convert_value, read_toml, require_known

    document = read_toml(path, PROFILE_VERSION)
    require_known(document, _KEYS, path)
    unverified = convert_value(document.get("unverified", []), tuple[str, ...], path, "unverified")
    require_known(unverified, Expect.__struct_fields__, path, "unverified")
    entries = convert_value(document.get("part", []), tuple[dict[str, object], ...], path, "part")
    profile = Profile(
        name=os.path.basename(path),
        title=convert_value(document.get("title", ""), str, path, "title"),
        source=convert_value(document.get("source", ""), str, path, "source"),
        match=convert_table(document.get("match", {}), Match, path, "match"),
        expect=convert_table(document.get("expect", {}), Expect, path, "expect"),
        unverified=unverified,
        parts=tuple(convert_table(entry, KnownPart, path, "part") for entry in entries),
    )
    if profile.expect == Expect() and not profile.parts:
        raise InputError(
            f"{path}: expects nothing", help="make one with: nodevet baseline save FILE"
        )
    return profile


def dump_profile(profile: Profile) -> bytes:
    document = {
        "version": PROFILE_VERSION,
        "title": profile.title,
        "source": profile.source,
        "expect": profile.expect,
        "part": profile.parts,
    }
    return msgspec.toml.encode(document)
