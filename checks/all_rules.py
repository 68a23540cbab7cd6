"""Importing a module registers its rules."""

# ruff: noqa: F401
from nodevet.checks import (
    affinity,
    baseline,
    chassis,
    driver,
    evidence,
    fabric,
    gds,
    gpu_memory,
    gpu_presence,
    gpu_setup,
    gpu_thermal,
    gpu_trends,
    gpudirect,
    hangs,
    host,
    kernel_log,
    link_trends,
    load,
    numa,
    nvlink,
    nvlink_graph,
    pcie_errors,
    pcie_links,
    probe_decline,
    probe_gds,
    probe_gpu,
    probe_ib,
    probe_nccl,
    probe_runs,
    probe_storage,
    rail_adapters,
    rdma_adapters,
    rdma_ports,
    storage,
    storage_wait,
    traffic,
    xid,
)
from nodevet.checks.registry import CHECKS, Check
from nodevet.rules.rule_docs import matching_rules
from nodevet.rules.settings import Settings

__all__ = ["CHECKS", "checks_for", "heeded_rules"]


def checks_for(settings: Settings) -> dict[str, Check]:
    """Ours and the site's own, by name: the order of a report must not follow that of imports."""
    sites = {name: affinity.as_check(each) for name, each in settings.affinity.items()}
    return dict(sorted((CHECKS | sites).items()))


def heeded_rules(settings: Settings) -> set[str]:
    """All that the config does not ignore."""
    known = checks_for(settings)
    return set(known) - matching_rules(settings.ignore.rules, known, "ignore.rules")
