"""Finds the nodes that measure worse than their like, or stand outside their NVLink clique."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from nodevet.fleet.aspects import DOMAIN
from nodevet.fleet.drift import Oddity, commonest
from nodevet.fleet.names import in_order
from nodevet.fleet.records import Figure, NodeReport, Quantity
from nodevet.model.probes import Unit, figure

Domains = dict[tuple[str, str], list[str]]  # The nodes of each cluster id and clique.

_FEWEST = 3  # Of two figures, neither is the usual one.
_STEADY_PROBES = ("gpu", "nvlink", "nccl", "ib")
_STEADY_MARGIN, _NOISY_MARGIN = 0.1, 0.3
_DEVIATIONS = 5  # Median absolute ones: about 3.4 standard deviations of a normal scatter.
_WIDEST_MARGIN = 0.5
_UNITS = {unit.value: unit for unit in Unit}
_STRAY_SHARE = 0.25


def slow_among(reports: Sequence[NodeReport]) -> Iterator[Oddity]:
    figures: dict[Quantity, dict[str, Figure]] = {}
    for report in reports:
        for quantity, each in report.figures.items():
            figures.setdefault(quantity, {})[report.node] = each
    for quantity, by_node in figures.items():
        if len(by_node) < _FEWEST or (unit := _UNITS.get(quantity.unit)) is None:
            continue
        usual = median(each.value for each in by_node.values())
        scatter = median(abs(each.value - usual) for each in by_node.values())
        steady = quantity.probe in _STEADY_PROBES and unit is not Unit.SECONDS
        margin = max(
            usual * (_STEADY_MARGIN if steady else _NOISY_MARGIN),
            min(scatter * _DEVIATIONS, usual * _WIDEST_MARGIN),
        )
        worse = 1 if unit is Unit.SECONDS else -1
        if slow := {n: f for n, f in by_node.items() if (f.value - usual) * worse > margin}:
            values = [each.value for each in slow.values()]
            span = dict.fromkeys((figure(min(values), unit), figure(max(values), unit)))
            nodes = {node: (each.device,) if each.device else () for node, each in slow.items()}
            yield Oddity(
                f"probe.{quantity.name}",
                f"{quantity.probe} probe's {quantity.name.replace('_', ' ')}".lstrip(),
                " to ".join(span),
                figure(usual, unit),
                nodes,
            )


def domains_of(reports: Iterable[NodeReport]) -> Domains:
    domains: Domains = {}
    for report in reports:
        if "clique" in (own := dict(report.configuration.get(DOMAIN, ()))):
            domains.setdefault((own.get("cluster", ""), own["clique"]), []).append(report.node)
    return dict(sorted(domains.items(), key=lambda each: in_order(min(each[1], key=in_order))))


def strays_among(domains: Domains) -> Iterator[Oddity]:
    """Each rack is a domain of its own, and may be split on purpose. Only a splinter is odd."""
    clusters: dict[str, Counter[str]] = {}
    for (cluster, clique), nodes in domains.items():
        clusters.setdefault(cluster, Counter())[clique] = len(nodes)
    sizes = [cliques.total() for cliques in clusters.values()]
    most_have_company = sum(size for size in sizes if size > 1) > sizes.count(1)
    for (cluster, clique), nodes in domains.items():
        cliques, parts = clusters[cluster], dict.fromkeys(nodes, ())
        usual = commonest(cliques)
        if len(nodes) < cliques[usual] and len(nodes) <= max(cliques[usual] * _STRAY_SHARE, 1):
            yield Oddity(DOMAIN, "NVLink clique", clique, f"{usual} in its domain", parts)
        elif cliques.total() == 1 and most_have_company:
            yield Oddity(DOMAIN, "NVLink domain", f"{cluster[:8]} alone", "share one", parts)
