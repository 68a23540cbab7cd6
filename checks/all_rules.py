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
    probe_gpu,
    probe_ib,
    probe_nccl,
    probe_runs,
    probe_storage,
    rail_adapters,
    rdma_adapters,
    rdma_ports,
    storage,
    traffic,
    xid,
)
from nodevet.checks.registry import CHECKS, Check
from nodevet.rules.settings import Settings

__all__ = ["CHECKS", "checks_for"]


def checks_for(settings: Settings) -> dict[str, Check]:
    """Ours, and the site's own."""
    return CHECKS | {name: affinity.as_check(each) for name, each in settings.affinity.items()}
