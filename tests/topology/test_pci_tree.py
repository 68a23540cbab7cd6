import pytest

from nodevet.model.pci import PciDevice
from nodevet.topology.pci_tree import PciTree


def chain(*names, top=None):
    """Each is the parent of the next. A name that starts with "whole" is a whole switch."""
    parents = (top, *names)
    return PciTree(
        PciDevice(address=name, parent=parent, whole_switch=name.startswith("whole"))
        for name, parent in zip(names, parents, strict=False)
    )


@pytest.mark.parametrize(
    ("bridges", "uplinks"),
    [
        ([], []),
        (["root"], []),
        (["root", "pci-bridge"], []),
        (["root", "up", "down"], ["up"]),
        (["root", "up1", "down1", "up2", "down2"], ["up2", "up1"]),
        (["whole"], ["whole"]),
        (["whole1", "whole2"], ["whole2", "whole1"]),
        (["root", "whole"], ["whole"]),
        (["root", "up", "down", "whole"], ["whole", "up"]),
    ],
)
def test_uplinks_are_the_upstream_ports_nearest_first(bridges, uplinks):
    tree = chain(*bridges, "gpu")
    assert tree.ancestors("gpu") == bridges[::-1]
    assert tree.uplinks("gpu") == uplinks
    assert tree.outermost_switch("gpu") == (uplinks[-1] if uplinks else None)


def test_an_unlisted_upstream_port_is_a_switch_with_no_link_to_judge():
    tree = chain("down", "gpu", top="up")
    assert (tree.outermost_switch("gpu"), tree.uplinks("gpu")) == ("up", [])
    assert tree.host_bridge("gpu") is None


def test_a_switch_below_an_unlisted_root_port_keeps_its_uplink():
    assert chain("up", "down", "gpu", top="root").uplinks("gpu") == ["up"]


def test_parents_in_a_loop_end():
    assert chain("a", "b", "gpu", top="b").ancestors("gpu") == ["b", "a"]
    assert chain("gpu", top="gpu").ancestors("gpu") == []


def test_a_device_takes_its_host_bridge_and_numa_node_from_above():
    root = PciDevice(address="0000:80:01.0", numa_node=1, host_bridge="0000:80")
    tree = PciTree([root, PciDevice(address="0000:81:00.0", parent=root.address)])
    assert (tree.host_bridge("0000:81:00.0"), tree.numa_node("0000:81:00.0")) == ("0000:80", 1)


def test_the_top_of_an_excerpt_is_not_taken_for_a_root_port():
    assert chain("0000:16:00.0", "0000:19:00.0").host_bridge("0000:19:00.0") is None
