"""Loads a site's config file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from nodevet.model.errors import InputError
from nodevet.model.findings import Severity
from nodevet.rules.affinity import SITE, AffinityRule
from nodevet.rules.profile import Expect
from nodevet.rules.profiles import load_profile
from nodevet.rules.rule_docs import matching_rules, rule_docs
from nodevet.rules.service_config import CONFIG_VERSION, ServiceConfig, service_config
from nodevet.rules.settings import Ignore, Settings, Thresholds, default_thresholds
from nodevet.rules.trusted_paths import require_trusted
from nodevet.rules.user_toml import (
    convert_table,
    convert_value,
    read_toml,
    require_known,
    require_table,
)

_KEYS_BY_TABLE = {
    "expect": Expect.__struct_fields__,
    "thresholds": Thresholds.__struct_fields__,
    "ignore": Ignore.__struct_fields__,
}


def load_config(path: str, guarded: bool = True) -> Settings:
    """Unguarded, root reads anybody's file. That is for judging saved evidence."""
    if guarded:
        require_trusted(path, "the config")
    document = read_toml(path, CONFIG_VERSION)
    _refuse_misplaced_keys(document, path)
    tables = (*Settings.__struct_fields__, *ServiceConfig.__struct_fields__)
    require_known(document, ["version", *tables], path)
    service_config(document, path)  # Its mistakes should show before the agent next starts.
    overrides = require_table(document.get("thresholds", {}), path, "thresholds")
    thresholds = {**msgspec.structs.asdict(default_thresholds()), **overrides}
    ignore = convert_table(document.get("ignore", {}), Ignore, path, "ignore")
    affinity = _site_rules(document.get("affinity", {}), path)
    profile = convert_value(document.get("profile", ""), str, path, "profile")
    if ignore.rules:
        matching_rules(ignore.rules, [*rule_docs(), *affinity], f"{path}: ignore.rules")
    return Settings(
        expect=convert_table(document.get("expect", {}), Expect, path, "expect"),
        thresholds=convert_table(thresholds, Thresholds, path, "thresholds"),
        severity=_rule_severities(document.get("severity", {}), path, affinity),
        xid=_code_severities(document.get("xid", {}), path, "xid"),
        sxid=_code_severities(document.get("sxid", {}), path, "sxid"),
        ignore=ignore,
        affinity=affinity,
        profile=load_profile(profile, f"{path}: profile", os.path.dirname(path), guarded)
        if profile
        else None,
    )


def _site_rules(table: object, path: str) -> dict[str, AffinityRule]:
    if isinstance(table, list):
        raise InputError(f"{path}: each affinity rule needs a name", help="write [affinity.NAME]")
    rules = {}
    for name, entry in require_table(table, path, "affinity").items():
        key = f"affinity.{name}"
        if not re.fullmatch("[a-z0-9][a-z0-9_-]*", name):
            raise InputError(f"{path}: {key}: use lower-case letters, digits, - and _ in the name")
        rule = rules[SITE + name] = convert_table(entry, AffinityRule, path, key)
        if (rule.rate_gbps or rule.link_layer) and rule.needs != "port":
            raise InputError(f'{path}: {key}: rate_gbps and link_layer go with needs = "port"')
        if rule.balanced and rule.each != "socket":
            raise InputError(f'{path}: {key}: balanced goes with each = "socket"')
        if rule.each == "socket" and (rule.bandwidth_gbs or rule.within != "SYS"):
            raise InputError(f"{path}: {key}: within and bandwidth_gbs do not go with a socket")
    return rules


def _refuse_misplaced_keys(document: Mapping[str, Any], path: str) -> None:
    for home, keys in _KEYS_BY_TABLE.items():
        elsewhere = [
            document,
            *(v for k, v in document.items() if k not in (home, "affinity") and type(v) is dict),
        ]
        for key in (key for table in elsewhere for key in table if key in keys):
            raise InputError(f"{path}: {key} is in the wrong table", help=f"put it under [{home}]")


def _rule_severities(table: object, path: str, site: Iterable[str]) -> dict[str, Severity]:
    entries = dict(_dotted(require_table(table, path, "severity")))
    if entries:
        require_known(entries, [*rule_docs(), *site], path, "severity")
    return {
        rule: convert_value(value, Severity, path, f"severity.{rule}")
        for rule, value in entries.items()
    }


def _dotted(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted gpu.ecc-off as a table named gpu."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", entry) for inner, entry in value.items())
        else:
            yield key, value


def _code_severities(table: object, path: str, name: str) -> dict[int, Severity]:
    severities = {}
    for code, value in require_table(table, path, name).items():
        if not (code.isascii() and code.isdigit() and len(code) < 10):
            raise InputError(f"{path}: {name}.{code} is not a number", help='write: 63 = "fail"')
        severities[int(code)] = convert_value(value, Severity, path, f"{name}.{code}")
    return severities
