"""The words and defaults of each rule, from catalogue/AREA.toml."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache

import msgspec

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.model.findings import Action, Severity
from nodevet.rules.data import packaged, packaged_names


class RuleDoc(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """In `confirm` and `advice`, <pci> and <device> stand for the part at fault."""

    title: str
    severity: Severity  # The usual one. `meaning` says when a check picks another.
    action: Action
    meaning: str
    blame: str
    confirm: tuple[str, ...]
    advice: str
    clears: str = "When it reads well again."


@cache
def _area(area: str) -> dict[str, RuleDoc]:
    entries = msgspec.convert(packaged(f"catalogue/{area}"), dict[str, RuleDoc])
    return {f"{area}.{name}": doc for name, doc in entries.items()}


def rule_doc(rule: str) -> RuleDoc:
    """Parses one area only: a healthy node needs none, and start-up time counts."""
    return _area(rule.partition(".")[0])[rule]


def rule_docs() -> dict[str, RuleDoc]:
    return {rule: doc for area in packaged_names("catalogue") for rule, doc in _area(area).items()}


def matching_rules(patterns: Iterable[str], rules: Collection[str], where: str) -> set[str]:
    """The rules that globs or area names pick. A pattern that picks none is a mistake."""
    matched: set[str] = set()
    for pattern in (part.strip() for text in patterns for part in text.split(",")):
        globs = (pattern, f"{pattern}.*")
        hits = {rule for rule in rules if any(fnmatchcase(rule, glob) for glob in globs)}
        if not hits:
            areas = {rule.partition(".")[0] + ".*" for rule in rules}
            hint = nearest_spelling(pattern, {*rules, *areas})
            raise InputError(f"{where}: no rule matches {pattern!r}", help=hint)
        matched |= hits
    return matched
