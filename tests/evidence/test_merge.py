"""Several accounts of one node become one, and no fault is lost on the way."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.evidence.merge import merge
from nodevet.evidence.pieces import Piece
from nodevet.model.gpu import Driver, DriverState, Gpu, LinkState, NvLink
from nodevet.model.rdma import Nic, Port, PortState
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Input, Snapshot
from nodevet.model.wiring import StatedWiring

PCI, OTHER_PCI = "0000:3b:00.0", "0000:5e:00.0"
GONE = Missing(Why.LOST, "GPU is lost")


def merged(*snapshots):
    [one] = merge(Piece(Input(name=f"f{n}", format="x"), s) for n, s in enumerate(snapshots))
    return one


def gpus(*lists):
    return merged(*(Snapshot(gpus=tuple(each)) for each in lists)).gpus


def test_nothing_gives_one_empty_snapshot():
    assert merge([]) == [Snapshot()]


def test_lone_piece_is_unchanged():
    node = replace(simulate("demo", 1_741_000_000, None), timeout_s=25)
    assert merged(node) == replace(node, inputs=(Input(name="f0", format="x"),))


def test_node_merged_with_itself_keeps_its_parts():
    node = simulate("demo", 1_741_000_000, None)
    assert replace(merged(node, Snapshot(), node), inputs=(), log=node.log) == node


def test_known_value_beats_a_missing_one_and_brings_its_cite():
    one = Gpu(pci=PCI, source="a:1", name="H100", serial=Missing(Why.DENIED, "needs root"))
    other = Gpu(pci=PCI, source="b:1", serial="165", cites={"serial": "b:9"}, vbios="96")
    [gpu] = gpus([one], [other])
    assert (gpu.name, gpu.serial, gpu.vbios) == ("H100", "165", "96")
    assert [gpu.cite(name) for name in ("name", "serial", "vbios")] == ["a:1", "b:9", "b:1"]


@pytest.mark.parametrize(
    ("field", "healthy", "faulty"),
    [
        ("trouble", None, GONE),
        ("remap_failed", False, True),
        ("remap_pending", False, True),
        ("inforom_valid", True, False),
        ("ecc_uncorrected", 0, 2),
        ("pcie_width", 16, 8),
        ("temperature_c", 40, 95),
        ("clock_reasons", 0, 0x40),
        ("recovery_action", 0, 1),
        ("serial", Missing(Why.ABSENT, "cut"), GONE),
        ("nvlinks", *((NvLink(index=0, state=s),) for s in (LinkState.UP, LinkState.DOWN))),
        ("nvlinks", *((NvLink(index=0, errors=(("crc", n),)),) for n in (0, 9))),
    ],
)
def test_fault_survives_in_either_order(field, healthy, faulty):
    for values in permutations([healthy, faulty]):
        [gpu] = gpus(*([Gpu(index=0, **{field: value})] for value in values))
        assert getattr(gpu, field) == faulty


def test_broken_driver_survives():
    broken = Driver(state=DriverState.MISMATCH, error="version mismatch")
    for drivers in permutations([broken, Driver(state=DriverState.READY)]):
        assert merged(*(Snapshot(driver=each) for each in drivers)).driver == broken


def test_third_input_links_an_address_to_an_index():
    lists = (
        [Gpu(pci=OTHER_PCI, vbios="96")],
        [Gpu(index=0, temperature_c=31)],
        [Gpu(index=0, pci=PCI), Gpu(index=1, pci=OTHER_PCI)],
    )
    for order in permutations(lists):
        assert gpus(*order) == (
            Gpu(index=0, pci=PCI, temperature_c=31),
            Gpu(index=1, pci=OTHER_PCI, vbios="96"),
        )


def test_address_outranks_index():
    """A container numbers its GPUs afresh."""
    host = [Gpu(index=0, pci=PCI), Gpu(index=1, pci=OTHER_PCI)]
    for order in permutations([host, [Gpu(index=0, pci=OTHER_PCI, vbios="96")]]):
        assert gpus(*order) == (host[0], replace(host[1], vbios="96"))


def test_adapters_match_by_name_and_ports_by_number():
    down, up = Port(number=1, state=PortState.DOWN), Port(number=1, state=PortState.ACTIVE, lid=4)
    one = Snapshot(nics=(Nic(name="mlx5_0", ports=(up,)),), complete=frozenset({"gpus"}))
    other = Snapshot(
        nics=(Nic(name="mlx5_0", pci=PCI, ports=(down, Port(number=2))), Nic(name="mlx5_1")),
        complete=frozenset({"nics"}),
    )
    node = merged(one, other)
    assert [nic.name for nic in node.nics] == ["mlx5_0", "mlx5_1"]
    assert node.nics[0].ports == (replace(down, lid=4), Port(number=2))
    assert node.complete == {"gpus", "nics"}


def test_matrix_with_nvlink_outranks_one_without():
    linked = StatedWiring(paths=(("GPU 0", "GPU 1", "NV18"),))
    to_nic = ("GPU 0", "mlx5_0", "PIX")
    plain = StatedWiring(paths=(("GPU 0", "GPU 1", "NODE"), to_nic), shows_nvlink=False)
    for order in permutations([linked, plain]):
        wiring = merged(*(Snapshot(wiring=each) for each in order)).wiring
        assert wiring == StatedWiring(paths=(*linked.paths, to_nic))
