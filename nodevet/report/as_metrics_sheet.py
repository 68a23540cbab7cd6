"""Collects series into families, and has prometheus-client spell them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from prometheus_client import CollectorRegistry, Metric, generate_latest

from nodevet.report.inert import for_terminal

Labels = Mapping[str, str]

_LABEL_CHARACTERS = 128


class Sheet:
    def __init__(self, common: Labels) -> None:
        self._common = common
        self._families: dict[str, Metric] = {}
        self._seen: set[tuple[str, ...]] = set()

    def add(
        self,
        name: str,
        meaning: str,
        value: float,
        labels: Mapping[str, str] = {},
        *,
        kind: str = "",
    ) -> None:
        """A series that is already there is left alone: a repeat spoils a whole textfile."""
        labels = {key: _inert(text) for key, text in labels.items() if text}
        identity = (name, *labels, *labels.values())
        if identity in self._seen:
            return
        self._seen.add(identity)
        if name not in self._families:
            kind = kind or ("counter" if name.endswith("_total") else "gauge")
            self._families[name] = Metric(name.removesuffix("_total"), meaning, kind)
        labels.update(self._common)
        self._families[name].add_sample(name, labels, value)

    def collect(self) -> Iterator[Metric]:
        return iter(self._families.values())

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)


@lru_cache(maxsize=1024)
def _inert(text: str) -> str:
    return for_terminal(text)[:_LABEL_CHARACTERS]
