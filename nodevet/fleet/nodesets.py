"""Reads node sets from the command line."""

import re
from collections.abc import Sequence

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.RangeSet import RangeSetException

from nodevet.fleet.names import is_node_name
from nodevet.model.errors import InputError

MAX_NODES = 100_000
_OVERLONG = re.compile(r"\d{100}|(?:^|[][,!&^])[^][,!&^]{254}")


def _most_nodes(pattern: str) -> int:
    """Before anything is taken away. NodeSet would count them one by one."""
    total, of_this_name = 0, 1
    for ranges in re.findall(r"\[([^]]*)|[,!&^]|$", pattern):
        if ranges:
            spans = re.findall(r"(\d+)(?:-[-+]?(\d+))?(?:/\d+)?", ranges.replace("_", ""))
            of_this_name *= sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)
        else:
            total, of_this_name = total + of_this_name, 1
    return total


def nodes_of(patterns: Sequence[str], option: str) -> list[str]:
    """Groups such as @compute are ClusterShell's to resolve."""
    nodes = NodeSet()
    too_many = InputError(f"{option} names more than {MAX_NODES:,} nodes")
    for pattern in (word for each in patterns for word in each.split()):
        if _OVERLONG.search(pattern.replace("_", "")):
            raise InputError(f"{option}: {pattern[:40]}... has a name or a number that is too long")
        if _most_nodes(pattern) > MAX_NODES:
            raise too_many
        try:
            nodes.update(pattern)
        except (NodeSetException, RangeSetException, GroupResolverError, GroupSourceError) as error:
            raise InputError(
                f"{option}: {pattern} is no node set: {error}", help="write it as 'gpu[001-512]'"
            ) from None
        except ValueError:  # ClusterShell lets this out for a range with too many dashes.
            raise InputError(
                f"{option}: {pattern} has a bad range", help="write it as 'gpu[001-512]'"
            ) from None
    if len(nodes) > MAX_NODES:
        raise too_many
    names = list(nodes)
    if wrong := next((name for name in names if not is_node_name(name)), None):
        raise InputError(f"{option}: {wrong!r} is no node's name")
    return names
