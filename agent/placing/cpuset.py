"""The CPUs and memory nodes that this process was given."""

import os
import re

from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.agent.placing.memory_policy import bound_nodes
from nodevet.model.cpus import parse_list
from nodevet.model.reading import value_or
from nodevet.topology.placement_cpus import Cpuset


def own_cpuset() -> Cpuset:
    nodes = stated_cpuset(DirectoryTree("/")).memory_nodes
    if (bound := bound_nodes()) is not None:
        nodes = bound if nodes is None else bound & nodes
    return Cpuset(frozenset(os.sched_getaffinity(0)), nodes)


def stated_cpuset(tree: Tree) -> Cpuset:
    """As proc/self/status under a root has it."""
    status = value_or(tree.text("proc/self/status"), "")

    def listed(key: str) -> frozenset[int] | None:
        match = re.search(rf"^{key}:(.*)", status, re.MULTILINE)
        numbers = parse_list(match[1]) if match else None
        return frozenset(numbers) if numbers else None

    return Cpuset(listed("Cpus_allowed_list"), listed("Mems_allowed_list"))
