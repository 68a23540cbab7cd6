from hypothesis import given
from hypothesis import strategies as st

from nodevet.model.host import NumaNode
from nodevet.model.pci import PciDevice, Role
from nodevet.model.reading import UNTOLD
from nodevet.model.snapshot import Snapshot
from nodevet.model.wiring import StatedWiring
from nodevet.topology.graph import Graph, Part

ADDRESSES = [f"0000:{bus:02x}:00.{function}" for bus in range(6) for function in range(2)]
addresses = st.sampled_from(ADDRESSES)
devices = st.builds(
    PciDevice,
    address=addresses,
    parent=st.none() | addresses,
    host_bridge=st.sampled_from([UNTOLD, "0000:00", "0000:80", "0000:c0"]),
)
seats = st.tuples(st.none() | addresses, st.sampled_from([None, 0, 1]))
wirings = st.sampled_from([UNTOLD, UNTOLD, StatedWiring(paths=(("p0", "p2", "PXB"),))])


@given(st.lists(devices, min_size=6, max_size=14), st.lists(seats, min_size=5, max_size=9), wirings)
def test_parts_are_sorted_as_if_each_path_were_traced(pci, seats, wiring):
    graph = Graph(Snapshot(pci=tuple(pci), wiring=wiring, numa_nodes=(NumaNode(number=0),)))
    parts = [Part(f"p{n}", Role.GPU, pci=at, numa=numa) for n, (at, numa) in enumerate(seats)]
    around = graph.surroundings(parts[1:])
    for part in parts:
        traced = {}
        for position, other in enumerate(parts[1:]):
            traced.setdefault(graph.path(part, other), set()).add(position)
        assert around.of(part) == traced
