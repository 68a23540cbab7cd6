"""Reads node sets from the command line."""

import math
import re
from collections.abc import Sequence

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.RangeSet import RangeSetException

from nodevet.fleet.names import is_node_name
from nodevet.model.errors import InputError

MAX_NODES = 100_000


def nodes_of(patterns: Sequence[str], option: str) -> list[str]:
    """Groups such as @compute are ClusterShell's to resolve."""
    nodes = NodeSet()
    too_many = InputError(f"{option} names more than {MAX_NODES:,} nodes")
    for pattern in (word for each in patterns for word in each.split()):
        for ranges in re.findall(r"\[([^]]*)", pattern):  # NodeSet would count them one by one.
            spans = re.findall(r"([0-9]+)-([0-9]+)", ranges)
            if math.fsum(float(last) - float(first) for first, last in spans) > MAX_NODES:
                raise too_many
        try:
            nodes.update(pattern)
        except (NodeSetException, RangeSetException, GroupResolverError, GroupSourceError) as error:
            raise InputError(
                f"{option}: {pattern} is no node set: {error}", help="write it as 'gpu[001-512]'"
            ) from None
    if len(nodes) > MAX_NODES:
        raise too_many
    names = list(nodes)
    if wrong := next((name for name in names if not is_node_name(name)), None):
        raise InputError(f"{option}: {wrong!r} is no node's name")
    return names
