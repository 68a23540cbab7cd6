"""Importing a module registers its rules."""

# ruff: noqa: F401
from nodevet.checks import (
    driver,
    evidence,
    fabric,
    gpu_memory,
    gpu_presence,
    gpu_setup,
    gpu_thermal,
    hangs,
    host,
    kernel_log,
    nvlink,
    pcie_errors,
    pcie_links,
    rdma_adapters,
    rdma_ports,
    xid,
)
from nodevet.checks.registry import CHECKS

__all__ = ["CHECKS"]
