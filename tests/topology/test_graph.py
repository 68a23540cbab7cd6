from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodevet.model.gpu import FarEnd, Gpu, LinkState, NvLink
from nodevet.model.host import NumaNode
from nodevet.model.pci import MELLANOX, NVIDIA, PciDevice
from nodevet.model.rdma import Nic
from nodevet.model.reading import UNTOLD
from nodevet.model.snapshot import Snapshot
from nodevet.model.wiring import StatedWiring
from nodevet.sim.scenario import parse_scenario
from nodevet.sim.world import World
from nodevet.topology.graph import Graph, PathClass

DOWN = {"state": "down"}


def graph_of(node):
    return Graph(node.world.snapshot)


def path(graph, a, b):
    found = graph.path(graph.part(a), graph.part(b))
    return found and found.value


def hop(graph, a, b):
    return graph.narrowest(graph.part(a), graph.part(b))


def gpu(address, **facts):
    return PciDevice(address=address, vendor=NVIDIA, class_code=0x0302, **facts)


def nic(address, vendor=MELLANOX, class_code=0x0200, **facts):
    return PciDevice(address=address, vendor=vendor, class_code=class_code, **facts)


def bridge(address, **facts):
    return PciDevice(address=address, class_code=0x0604, **facts)


def test_path_classes_rank_from_nearest_to_furthest():
    ranked = sorted(PathClass, key=lambda each: each.rank)
    assert [each.value for each in ranked] == ["PIX", "PXB", "PHB", "NODE", "SYS"]


def test_paths_through_nested_switches(rig):
    graph = graph_of(rig(nested_switches=2))
    paths = [path(graph, "GPU 0", f"mlx5_{n}") for n in (0, 1, 2, 4)]
    assert paths == ["PIX", "PXB", "NODE", "SYS"]


def test_sub_numa_nodes_of_one_socket_are_sys_apart(rig):
    graph = graph_of(rig(numa_per_socket=2))
    near, far = graph.part("GPU 0"), graph.part("GPU 3")
    assert (near.socket, far.socket, near.numa, far.numa) == (0, 0, 0, 1)
    assert graph.path(near, far) is PathClass.SYS
    assert {s: [n.number for n in nodes] for s, nodes in graph.sockets.items()} == {
        0: [0, 1],
        1: [2, 3],
    }


def two_root_ports(second, **snapshot):
    devices = (
        bridge("0000:00:01.0", host_bridge="0000:00"),
        gpu("0000:01:00.0", parent="0000:00:01.0"),
        bridge(second, host_bridge=second[:7]),
        gpu("0000:82:00.0", parent=second),
    )
    return path(Graph(Snapshot(pci=devices, **snapshot)), "GPU 0", "GPU 1")


def test_with_no_numa_only_a_shared_host_bridge_or_a_lone_node_tells():
    assert two_root_ports("0000:00:02.0") == "PHB"
    assert two_root_ports("0000:80:02.0") is None
    assert two_root_ports("0000:80:02.0", numa_nodes=(NumaNode(number=0, cpus=(0,)),)) == "NODE"


def test_a_flat_guest_bus_tells_nothing(rig):
    graph = graph_of(rig("vm-h100"))
    assert {graph.path(a, b) for a, b in combinations(graph.parts, 2)} == {None}
    assert (graph.nearest_nics(graph.gpus[0]), graph.nic_path(graph.gpus[0])) == ([], None)


def test_unlisted_parents_tell_nothing_though_the_host_bridge_is_shared():
    devices = [
        gpu(f"0000:0{n}:00.0", parent=f"0000:02:0{n}.0", host_bridge="0000:00") for n in (3, 4)
    ]
    assert path(Graph(Snapshot(pci=tuple(devices))), "GPU 0", "GPU 1") is None


def test_whole_switches_count_once_each():
    devices = (
        bridge("ffff:00:01.0", whole_switch=True),
        bridge("ffff:00:02.0", whole_switch=True, parent="ffff:00:01.0"),
        gpu("0001:00:00.0", parent="ffff:00:01.0"),
        gpu("0002:00:00.0", parent="ffff:00:01.0"),
        gpu("0003:00:00.0", parent="ffff:00:02.0"),
    )
    graph = Graph(Snapshot(pci=devices))
    assert [path(graph, "GPU 0", other) for other in ("GPU 1", "GPU 2")] == ["PIX", "PXB"]


@given(st.sampled_from([0, 1, 2, 4]), st.sampled_from([0, 2]), st.sampled_from([1, 2]))
def test_paths_are_symmetric_and_no_detour_is_nearer(per_switch, nested, numa):
    shape = {"gpus_per_switch": per_switch, "nested_switches": nested, "numa_per_socket": numa}
    graph = Graph(World(parse_scenario({"base": "hgx-h100", "node": shape}, "test")).snapshot)
    for a, b, c in combinations([*graph.gpus, *graph.nics[::2]], 3):
        assert graph.path(a, b) is graph.path(b, a)
        assert graph.bridges_between(a, b) == graph.bridges_between(b, a)[::-1]
        assert graph.path(a, c).rank <= max(graph.path(a, b).rank, graph.path(b, c).rank)


def test_nearest_nics_holds_all_ties(rig):
    graph = graph_of(rig("hgx-a100"))
    assert [each.label for each in graph.nearest_nics(graph.gpus[3])] == ["mlx5_2", "mlx5_3"]


def test_a_far_nic_is_not_called_nearest_beside_one_of_unknown_place():
    devices = (gpu("0001:00:00.0", numa_node=0), nic("0002:00:00.0", numa_node=1))
    known, doubtful = (
        Graph(Snapshot(pci=(*devices, *more))) for more in ((), [nic("0003:00:00.0")])
    )
    assert known.nic_path(known.gpus[0]) is PathClass.SYS
    assert doubtful.nic_path(doubtful.gpus[0]) is None


def test_without_rdma_devices_the_nics_are_the_adapters_that_can_do_rdma():
    devices = (
        nic("0000:01:00.0"),
        nic("0000:01:00.2", virtual_function=True),
        nic("0000:02:00.0", vendor=0x14E4, device=0x165F),
        nic("0000:03:00.0", vendor=0x1D0F, device=0xEFA1),
        nic("0000:04:00.0", vendor=0x1D0F, device=0xEC20),
        nic("0000:05:00.0", vendor=0x1077, class_code=0x0C06),
        nic("0000:06:00.0", vendor=UNTOLD, name="Realtek RTL8111"),
    )
    labels = [each.label for each in Graph(Snapshot(pci=devices)).nics]
    assert labels == ["NIC 0000:01:00.0", "NIC 0000:03:00.0", "NIC 0000:05:00.0"]


def test_an_adapter_that_manages_nvswitches_is_no_nic():
    manager = Nic(name="mlx5_0", pci="0000:01:00.0", manages_nvswitches=True)
    devices = (nic("0000:01:00.0"), nic("0000:01:00.1"))
    assert Graph(Snapshot(pci=devices, nics=(manager,))).nics == []


def test_gpus_without_an_index_are_numbered_in_bus_order():
    addresses = ["0000:1a:00.0", "0001:00:00.0", "ffff:00:00.0", "10000:00:00.0"]
    graph = Graph(Snapshot(pci=tuple(map(gpu, reversed(addresses)))))
    assert [(each.index, each.pci) for each in graph.gpus] == list(enumerate(addresses))


def test_a_gpu_that_the_driver_does_not_list_takes_no_number(node):
    address = node.address(2)
    last = graph_of(node.change("gpu 2", unlist=True)).gpus[-1]
    assert (last.label, last.index, last.numa) == (f"GPU {address}", None, 0)


@pytest.mark.parametrize(
    ("on_bus", "addresses"), [(2, ["0000:01:00.0", "0000:02:00.0"]), (3, [None, None])]
)
def test_a_matrix_is_joined_to_a_bus_only_if_they_have_as_many_gpus(on_bus, addresses):
    devices = tuple(gpu(f"0000:0{n + 1}:00.0") for n in range(on_bus))
    graph = Graph(Snapshot(pci=devices, gpus=(Gpu(index=0), Gpu(index=1))))
    assert [each.pci for each in graph.gpus] == addresses


@pytest.mark.parametrize(("shows_nvlink", "nvlinks"), [(True, {(0, 1): 4}), (False, None)])
def test_a_matrix_alone_gives_paths_nvlinks_and_a_nics_node(shows_nvlink, nvlinks):
    paths = (("GPU 0", "GPU 1", "NV4"), ("GPU 0", "ib", "SYS"), ("ib", "GPU 1", "PXB"))
    snapshot = Snapshot(
        gpus=(Gpu(index=0, numa_node=0), Gpu(index=1, numa_node=3)),
        nics=(Nic(name="ib"),),
        wiring=StatedWiring(paths=paths, shows_nvlink=shows_nvlink),
    )
    graph = Graph(snapshot)
    assert (path(graph, "GPU 1", "ib"), path(graph, "GPU 0", "GPU 1")) == ("PXB", "SYS")
    assert (graph.nvlinks, graph.part("ib").numa) == (nvlinks, 3)


def test_a_nic_takes_the_node_of_its_nearest_gpus_if_they_agree():
    paths = [("GPU 0", "near", "NODE"), ("GPU 1", "near", "PXB")]
    paths += [(f"GPU {n}", "between", "NODE") for n in (0, 1)]
    snapshot = Snapshot(
        gpus=(Gpu(index=0, numa_node=0), Gpu(index=1, numa_node=1)),
        nics=(Nic(name="near"), Nic(name="between"), Nic(name="unheard of")),
        wiring=StatedWiring(paths=tuple(paths)),
    )
    assert [each.numa for each in Graph(snapshot).nics] == [1, None, None]


@pytest.mark.parametrize("base", ["hgx-h100", "hgx-b200", "vm-h100"])
def test_through_switches_a_pair_gets_the_smaller_count(rig, base):
    graph = graph_of(rig(base).set("gpu 5 link [01]", **DOWN))
    assert graph.nvlinks == {pair: 16 if 5 in pair else 18 for pair in combinations(range(8), 2)}


def test_cards_with_no_nvlink_have_no_pairs_but_unread_links_are_untold(rig):
    assert graph_of(rig("pcie-t4")).nvlinks == {}
    assert Graph(Snapshot(gpus=(Gpu(index=0), Gpu(index=1)))).nvlinks is None


@pytest.mark.parametrize(
    ("far", "nvlinks"),
    [
        ({}, None),
        ({"far_end": FarEnd.GPU, "far_pci": "0000:01:00.0"}, None),
        ({"far_end": FarEnd.CPU}, {}),
    ],
)
def test_links_to_nowhere_known_or_to_the_gpu_itself_are_untold(far, nvlinks):
    link = NvLink(index=0, state=LinkState.UP, **far)
    assert (
        Graph(Snapshot(gpus=(Gpu(index=0, pci="0000:01:00.0", nvlinks=(link,)),))).nvlinks
        == nvlinks
    )


@pytest.mark.parametrize("both_ends", [False, True])
def test_a_dead_link_leaves_its_pair_one_short(rig, both_ends):
    node = rig("cube-mesh-v100")
    whole = graph_of(node).nvlinks
    for near, far in [(0, 4), (4, 0)][: 1 + both_ends]:
        links = node.world.snapshot.gpus[near].nvlinks
        link = next(link for link in links if link.far_pci == node.address(far))
        node.set(f"gpu {near} link {link.index}", **DOWN, far_pci={"missing": "absent"})
    graph = graph_of(node)
    assert graph.nvlinks == {**whole, (0, 4): whole[0, 4] - 1}
    assert graph.nvlinks_down == {(0, 4): 1}


def test_a_narrow_uplink_limits_only_traffic_that_leaves_its_switch(node):
    graph = graph_of(node.set("gpu 3 uplink", width=4))
    [uplink] = graph.pci.uplinks(node.address(3))
    far = hop(graph, "GPU 3", "mlx5_7")
    assert (far.address, far.gbs, far.possible_gbs) == (uplink, 15.75, 63.02)
    assert hop(graph, "GPU 3", "mlx5_3").gbs == 63.02


def test_peer_traffic_turns_round_in_the_nearest_shared_switch(rig):
    graph = graph_of(rig(nested_switches=2))
    start = graph.part("GPU 0")
    crossed = [graph.bridges_between(start, graph.part(f"mlx5_{n}")) for n in range(3)]
    assert [len(bridges) for bridges in crossed] == [2, 6, 10]
    assert crossed[2][:5] == graph.pci.ancestors(start.pci)


@pytest.mark.parametrize(
    ("generation", "load", "gbs", "idle"),
    [(1, 0, 63.02, True), (1, 95, 4.0, False), (3, 0, 15.75, False)],
)
def test_only_an_idle_gpus_power_saving_is_overlooked(node, generation, load, gbs, idle):
    node.set("gpu 0 pci", generation=generation).set("gpu 0", utilization_percent=load)
    link = graph_of(node).link_of(node.address(0))
    assert (link.gbs, link.possible_gbs, link.idle) == (gbs, 63.02, idle)


def test_an_idle_gpu_keeps_its_narrow_width_and_a_nic_is_never_idle(node):
    node.set("gpu 0 pci", generation=1, width=8).set("gpu 0", utilization_percent=0)
    graph = graph_of(node.set("nic mlx5_1 pci", generation=1))
    assert (hop(graph, "GPU 0", "mlx5_0").gbs, hop(graph, "GPU 1", "mlx5_1").gbs) == (31.51, 4.0)


def test_the_slot_caps_what_is_possible(node):
    node.set("nic mlx5_0 pci", width=8).set("nic mlx5_0 slot", max_width=8)
    link = hop(graph_of(node), "GPU 0", "mlx5_0")
    assert (link.gbs, link.possible_gbs) == (31.51, 31.51)


def test_a_dead_device_has_no_link(node):
    graph = graph_of(node.set("gpu 0 pci", responds=False))
    assert graph.link_of(node.address(0)) is None


def test_a_guests_switches_have_no_links(node):
    snapshot = node.set("gpu 0 uplink", width=1).world.snapshot
    graph = Graph(replace(snapshot, host=replace(snapshot.host, virtual=True)))
    assert hop(graph, "GPU 0", "mlx5_7").gbs == 63.02


def test_a_superchips_token_pcie_link_is_no_bottleneck(rig):
    graph = graph_of(rig("gb200"))
    link = graph.link_of(graph.gpus[0].pci)
    assert (link.width, link.possible_width, hop(graph, "GPU 0", "mlx5_0").gbs) == (1, 1, 63.02)
    assert len(graph.c2c_links(graph.gpus[0])) == 5
    assert [node.number for node in graph.cpu_nodes] == [0, 1]
    assert [node.cpus for node in graph.numa_nodes[2:]] == [()] * 4
