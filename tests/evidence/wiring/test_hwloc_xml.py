import pytest

from nodevet.model.gpu import FarEnd
from nodevet.model.pci import Role
from nodevet.model.reading import UNTOLD
from tests.evidence.wiring.reading import devices, pieces, sample, snapshot

XML = sample("hwloc.xml")
VERSION_1 = """<topology>
<object type="Machine" cpuset="0x0000000f" nodeset="0x00000002">
 <object type="NUMANode" os_index="1" cpuset="0x0000000f" nodeset="0x00000002" local_memory="4096">
  <object type="Socket" os_index="3" cpuset="0x0000000f" nodeset="0x00000002"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-81]">
   <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0280 [15b3:1003] [0000:0000] 00"/>
   <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0c06 [15b3:673c] [0000:0000] 00">
    <object type="OSDev" name="mlx4_0" osdev_type="3"/>
</object></object></object></object></topology>"""


def links(gpu):
    return [(link.far_end, link.far_pci) for link in gpu.nvlinks if link.is_up]


def test_reads_the_machine():
    read = snapshot(XML)
    assert (read.hostname, read.host.product, read.host.virtual) == ("gpu042", "Bench 2U", UNTOLD)
    assert (read.host.cite("product"), read.complete) == ("f:5", set())
    assert [(n.number, n.socket, n.cpus, n.memory_bytes) for n in read.numa_nodes] == [
        (0, 0, (0, 1, 2, 3), 64 << 30),
        (1, 1, (4, 5, 6, 7), 64 << 30),
        (2, 0, (), 1 << 30),
    ]
    assert [(gpu.index, gpu.pci) for gpu in read.gpus] == [(0, "0000:a1:00.0"), (1, "0000:21:00.0")]
    assert (read.gpus[1].serial, read.gpus[1].cite("serial")) == ("1650000000001", "f:18")
    assert [(nic.name, nic.pci) for nic in read.nics] == [("mlx5_2", "0000:22:00.0")]
    assert [(d.name, d.pci, d.serial) for d in read.nvme] == [("nvme3", "0000:a2:00.0", "S0001")]
    gpu = devices(XML)["21:00.0"]
    assert (gpu.parent, gpu.host_bridge, gpu.numa_node) == ("0000:20:01.0", "0000:20", 0)
    assert (gpu.slot, gpu.width) == ("3", UNTOLD)


def test_versions_1_and_3():
    old = snapshot(VERSION_1)
    assert [(n.number, n.socket) for n in old.numa_nodes] == [(1, 3)]
    assert ([nic.name for nic in old.nics], old.pci[1].numa_node) == (["mlx4_0"], 1)
    new = XML.replace('"2.0"', '"3.0"').replace('osdev_type="3"', 'osdev_type="48"')
    new = new.replace('osdev_type="2"', 'osdev_type="16"')
    assert [nic.name for nic in snapshot(new).nics] == ["mlx5_2"]


@pytest.mark.parametrize(
    ("model", "mbps", "count"),
    [("A100", 300000, 12), ("A100", 600000, 12), ("P100", 40000, 2), ("B200", 450000, 9)],
)
def test_bandwidth_becomes_a_count_of_links(model, mbps, count):
    read = snapshot(XML.replace("A100", model).replace(" 300000", f" {mbps}"))
    assert links(read.gpus[0]) == [(FarEnd.GPU, "0000:21:00.0")] * count


def test_a_bandwidth_that_fits_no_link_is_unread():
    assert snapshot(XML.replace(" 300000", " 12345")).gpus[0].nvlinks == UNTOLD


def with_third_end(name, matrix):
    text = XML.replace("25 14 ", f"OSDev:25 OSDev:14 {name} ")
    return text.replace("1000000 300000 300000 1000000", matrix)


def test_links_to_a_cpu():
    read = snapshot(with_third_end("Package:2", "0 25000 50000 25000 0 0 50000 0 0"))
    assert links(read.gpus[0]) == [(FarEnd.GPU, "0000:21:00.0"), *[(FarEnd.CPU, UNTOLD)] * 2]


def test_links_to_a_switch_that_hwloc_has_no_ids_for():
    text = with_third_end("PCIDev:27", "0 50000 50000 50000 0 50000 50000 50000 0")
    text = text.replace(
        'pci_type="0108 [144d:a80a]', 'subtype="NVSwitch" pci_type="0000 [0000:0000]'
    )
    assert devices(text)["a2:00.0"].role is Role.NVSWITCH
    assert links(snapshot(text).gpus[0]) == [(FarEnd.SWITCH, "0000:a2:00.0")] * 2


def test_cudas_numbers_are_not_taken_for_the_drivers():
    assert [gpu.index for gpu in snapshot(XML.replace("nvml", "cuda")).gpus] == [None, None]


def test_dmi_gives_a_guest_away():
    assert snapshot(XML.replace('"Example"', '"QEMU"')).host.virtual is True


def test_a_cut_file_is_read_as_far_as_it_goes():
    [(described, read)] = pieces(XML[: XML.index('name="nvml0"')])
    assert described.incomplete == "the XML is cut short at line 35"
    assert [(gpu.index, gpu.nvlinks) for gpu in read.gpus] == [(1, UNTOLD)]
    assert sum(device.role is Role.GPU for device in read.pci) == 2
