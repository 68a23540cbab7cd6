import re

import pytest

from nodevet.model.pci import MELLANOX, NVIDIA, Role
from nodevet.model.reading import UNTOLD, Why
from tests.evidence.wiring import boards
from tests.evidence.wiring.reading import devices, pieces, problems, sample, snapshot

VERBOSE = sample("lspci-vv.txt")
PLAIN = "\n".join(line for line in VERBOSE.splitlines() if line[:1].strip())
A100 = "GA100 [A100 SXM4 80GB]"


@pytest.mark.parametrize(
    "paste", [str, str.expandtabs, lambda text: re.sub(r"(?m)^\t+", "", text).replace("\t", " ")]
)
def test_reads_the_tree_and_each_link(paste):
    bus = devices(paste(VERBOSE))
    gpu = bus["83:00.0"]
    assert (gpu.role, gpu.name, gpu.driver) == (Role.GPU, "GA100 [A100 PCIe 80GB]", "nvidia")
    assert (gpu.generation, gpu.max_generation, gpu.width, gpu.max_width) == (1, 4, 16, 16)
    assert (gpu.numa_node, gpu.slot, gpu.host_bridge, gpu.responds) == (1, "21", "0000:80", True)
    assert (gpu.source, gpu.cite("width")) == ("f:55", "f:62")
    assert [bus[each].parent for each in ("83:00.0", "82:00.0", "81:00.0", "80:02.0")] == [
        "0000:82:00.0",
        "0000:81:00.0",
        "0000:80:02.0",
        None,
    ]
    assert [bus[each].acs_redirect for each in ("80:02.0", "81:00.0", "82:00.0")] == [
        True,
        False,
        False,
    ]
    assert (bus["84:00.0"].vendor, bus["84:00.0"].slot) == (MELLANOX, "7")
    assert snapshot(paste(VERBOSE)).complete == {"pci"}


def test_status_bits_are_not_error_counts():
    gpu = devices(VERBOSE)["83:00.0"]
    assert (gpu.aer_correctable, gpu.aer_nonfatal) == (UNTOLD, UNTOLD)


def test_a_virtual_function_hangs_where_its_adapter_does():
    function = devices(VERBOSE)["85:00.0"]
    assert (function.virtual_function, function.parent) == (True, "0000:82:04.0")
    assert function.width.why is Why.UNSUPPORTED


def test_virtual_gpus_are_not_counted_but_a_guests_gpus_are():
    def real(*slots):
        text = "".join(f"{slot} 3D controller: NVIDIA Corporation {A100}\n" for slot in slots)
        read = snapshot(text)
        return sum(not device.virtual_function for device in read.pci), read.host.virtual

    assert real("41:00.0", "41:00.4", "41:00.5", "41:01.0") == (1, UNTOLD)
    assert real("00:04.0", "00:05.0") == (2, True)
    assert real("10:1c.0", "10:1d.0") == (2, True)
    assert real("0001:00:00.0", "0002:00:00.0") == (2, True)


@pytest.mark.parametrize(
    ("line", "device", "name"),
    [
        (f"3b:00.0 3D controller: NVIDIA Corporation {A100} (rev a1)", UNTOLD, A100),
        (f"0000:3b:00.0 3D controller [0302]: NVIDIA Corporation {A100} [10de:20b2]", 0x20B2, A100),
        ("3b:00.0 3D controller: NVIDIA Corporation Device 20b2", 0x20B2, "GPU [10de:20b2]"),
        ("3b:00.0 0302: 10de:20b2 (rev a1)", 0x20B2, "GPU [10de:20b2]"),
        ("3b:00.0 Class 0302: Device 10de:20b2", 0x20B2, "GPU [10de:20b2]"),
        ("3b:00.0 Class [0302]: Device [10de:20b2]", 0x20B2, "GPU [10de:20b2]"),
        (f"3a:02.0/3b:00.0 VGA compatible controller: nVidia Corporation {A100}", UNTOLD, A100),
    ],
)
def test_spellings_of_a_device(line, device, name):
    [gpu] = snapshot(line).pci
    assert (gpu.address, gpu.role, gpu.vendor) == ("0000:3b:00.0", Role.GPU, NVIDIA)
    assert (gpu.device, gpu.name, gpu.responds) == (device, name, UNTOLD)


def test_a_plain_listing_tells_no_wiring():
    gpu = devices(PLAIN)["83:00.0"]
    assert (gpu.parent, gpu.host_bridge, gpu.width, gpu.numa_node) == (None, UNTOLD, UNTOLD, UNTOLD)
    assert snapshot(PLAIN).host.virtual is False


@pytest.mark.parametrize("sign", [" (rev ff)", " (rev a1)\n\t!!! Unknown header type 7f"])
def test_a_gpu_that_reads_as_all_ones_fails(sign):
    found = problems(f"3b:00.0 3D controller: NVIDIA Corporation {A100}{sign}")
    assert found == {("pcie.unresponsive", "fail", "GPU 0000:3b:00.0")}


def test_without_root_links_are_denied():
    [gpu] = snapshot(
        f"3b:00.0 3D controller: NVIDIA Corporation {A100}\n"
        "\tFlags: bus master, fast devsel, latency 0, IRQ 9, NUMA node 3, IOMMU group 12\n"
        "\tCapabilities: <access denied>\n"
    ).pci
    assert (gpu.width.why, gpu.numa_node) == (Why.DENIED, 3)
    assert "sudo" in gpu.width.remedy


def test_a_narrow_gpu_and_an_absent_one_fail():
    assert problems(boards.listing()) == set()
    assert ("pcie.width", "fail", "GPU 0000:4c:00.0") in problems(boards.listing(narrow=0x4C))
    assert ("gpu.count", "fail", "node") in problems(boards.listing(without=0x4C))


SHORT = boards.listing(without=0x4C)
HEAD = SHORT[: SHORT.index("ff:1e.0")]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        (SHORT, True),
        (f"$ sudo lspci -vv | tee bus.txt\n{SHORT}", True),
        (f"{HEAD}root@gpu7:~# ", True),
        (HEAD, False),
        (f"{HEAD}and so on, as lspci shows", False),
        (f"$ lspci -vv | head -80\n{HEAD}$ ", False),
        (f"$ lspci -vvd 10de:\n{SHORT}", False),
        (SHORT.replace("5c:01.0", "[...]\n5c:01.0"), False),
        (SHORT[SHORT.index("18:01.0") :], False),
        (re.sub(r"(?m)^(?!.*NVIDIA).*\n", "", SHORT) + "$ ", False),
    ],
)
def test_only_the_whole_bus_proves_an_absence(text, whole):
    assert snapshot(text).complete == ({"pci"} if whole else set())


def test_link_lines_go_only_to_their_own_device():
    link = "\t\tLnkSta:\tSpeed 8GT/s (ok), Width x4 (downgraded)\n"
    gpu = f"3b:00.0 3D controller: NVIDIA Corporation {A100}\n"
    first, second = pieces(f"{gpu}$ lspci -vv -s 1a:00.0 | grep LnkSta\n{link}")
    assert first.snapshot.pci[0].width == UNTOLD
    assert [(d.address, d.width) for d in second.snapshot.pci] == [("0000:1a:00.0", 4)]
    assert snapshot(f"{gpu}The adapter has:\n{link}").pci[0].width == UNTOLD
    assert snapshot(gpu + link.replace("x4", "x8") + link).pci[0].width == 8


def test_switches_from_one_command_are_the_parents_in_another():
    blocks = VERBOSE.split("\n\n")
    text = f'lspci -d "10de:*" -v\n{blocks[6]}\n____________________\n\n{blocks[4]}'
    gpu = pieces(text)[0].snapshot.pci[0]
    assert (gpu.parent, gpu.host_bridge) == ("0000:82:00.0", UNTOLD)


def test_other_lines_that_begin_with_an_address_are_passed_over():
    text = "0000:0c:00.0 mlx5_0 (MT4129) controller: fw 28\n0000:3b:00.0 AER: bridge: error\n"
    assert pieces(text) == []
