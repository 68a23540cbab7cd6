"""Finds the series that a person means."""

import re
from collections.abc import Sequence

from nodevet.agent.store.tracks import Listed, Tracks
from nodevet.model.errors import InputError, nearest_spelling
from nodevet.model.metrics import METRICS

_UNIT_SUFFIX = re.compile(r"_(c|w|mhz|percent|bytes|gbps|rpm)$")
_SHORTEST_UUID_PREFIX = 8
_MANY_COUNTERS = 64


def choose_metric(word: str, listed: Sequence[Listed]) -> str:
    """`temperature` will do for gpu.temperature_c: the unit and `gpu.` may be left out."""
    names = list(dict.fromkeys((*METRICS, *(each.series.metric for each in listed))))
    spelt = word.strip().lower().replace("-", "_")
    spellings: dict[str, str] = {}
    for name in names:
        for whole in (name, name.replace(".", "_"), name.removeprefix("gpu.")):
            spellings.setdefault(whole, name)
            spellings.setdefault(_UNIT_SUFFIX.sub("", whole), name)
    if spelt in spellings:
        return spellings[spelt]
    hint = nearest_spelling(spelt[:100], names)
    if spelt and (holding := [name for name in names if spelt in name]):
        hint = f"did you mean {' or '.join(holding[:4])}?"
    raise InputError(
        f"no metric is called {word[:100]!r}", help=f"{hint} (nodevet history lists them)"
    )


def choose_series(
    metric: str, listed: Sequence[Listed], devices: Sequence[str], part: str | None
) -> list[Listed]:
    chosen = [each for each in listed if each.series.metric == metric]
    if not chosen:
        return []
    words = [word for text in devices for word in text.split(",")]
    for word in words:
        if not any(_is_device(word, each) for each in chosen):
            hint = nearest_spelling(word[:100], {each.label for each in chosen})
            raise InputError(f"--device: {metric} was never read from {word!r}", help=hint)
    chosen = [e for e in chosen if not words or any(_is_device(word, e) for word in words)]
    if part is not None:
        parts = {name for each in chosen for name in _part_names(each)}
        if part not in parts:
            hint = nearest_spelling(part[:100], parts) if parts else "this metric has no parts"
            raise InputError(f"--part: {metric} has no part {part!r}", help=hint)
        chosen = [each for each in chosen if part in _part_names(each)]
    return sorted(chosen, key=lambda each: _naturally(f"{each.label} {each.series.part}"))


def worth_summing(counters: list[Listed], source: Tracks) -> list[Listed]:
    """Of hundreds of error counters nearly all stand still, and add nothing to a device's sum."""
    firsts = {each.series.device: each for each in reversed(counters)}
    if len(counters) < _MANY_COUNTERS:
        return counters
    wanted = {*source.that_moved(counters), *firsts.values()}
    return [each for each in counters if each in wanted]


def _is_device(word: str, listed: Listed) -> bool:
    word, label = (text.lower().replace(" ", "") for text in (word, listed.label))
    by_id = len(word) >= _SHORTEST_UUID_PREFIX and listed.series.device.lower().startswith(word)
    return by_id or label in (word, f"gpu{word}") or label.partition(":")[0] == word


def _part_names(listed: Listed) -> set[str]:
    """Link 3's CRC errors answer to 3:crc, to 3 and to crc."""
    return {listed.series.part, *listed.series.part.split(":")} - {""}


def _naturally(text: str) -> list[str]:
    return [piece.zfill(8) if piece.isdigit() else piece for piece in re.split(r"([0-9]+)", text)]
