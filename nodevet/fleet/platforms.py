"""Sorts nodes into platforms, and names the odd ones out in each."""

from collections.abc import Iterable
from typing import NamedTuple

from nodevet.fleet.drift import Oddity, drift_among
from nodevet.fleet.outliers import Domains, domains_of, slow_among, strays_among
from nodevet.fleet.records import NodeReport

_Key = tuple[str | None, str | None]  # The server's product name, and its GPU model.


class Platform(NamedTuple):
    name: str
    nodes: list[str]
    alike: list[str]  # Those in which no difference shows.
    oddities: list[Oddity]  # Those of the fewest nodes first.
    domains: Domains
    thin: list[str]  # Those whose reports list no configuration, and so hide most differences.


def platforms_of(reports: Iterable[NodeReport]) -> list[Platform]:
    groups: dict[_Key, list[NodeReport]] = {}
    for report in reports:
        groups.setdefault((report.product, report.gpu_model), []).append(report)
    # A broken driver hides the model, and an older release the product. The other half may tell.
    whole: dict[_Key, list[_Key]] = {}
    for product, model in (key for key in groups if all(key)):
        for half in ((product, None), (None, model)):
            whole.setdefault(half, []).append((product, model))
    for partial, keys in whole.items():
        if partial in groups and len(keys) == 1:
            groups[keys[0]] += groups.pop(partial)
    found = [_platform(key, group) for key, group in groups.items()]
    return sorted(found, key=lambda each: (not each.oddities, -len(each.nodes), each.name))


def _platform(key: _Key, reports: list[NodeReport]) -> Platform:
    domains = domains_of(reports)
    oddities = [*drift_among(reports), *slow_among(reports), *strays_among(domains)]
    oddities.sort(key=lambda each: (len(each.nodes), min(each.nodes), each.aspect, each.value))
    odd = {node for each in oddities for node in each.nodes}
    nodes = [report.node for report in reports]
    return Platform(
        name=" with ".join(filter(None, key)) or "platform not told",
        nodes=nodes,
        alike=[node for node in nodes if node not in odd],
        oddities=oddities,
        domains=domains,
        thin=[report.node for report in reports if not report.configured],
    )
