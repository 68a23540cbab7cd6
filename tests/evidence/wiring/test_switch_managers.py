"""The ConnectX-7 that manages a Blackwell board's NVSwitches is no network adapter."""

import pytest

from nodevet.model.pci import Role
from tests.evidence.wiring.reading import devices

CX7 = "Mellanox Technologies MT2910 Family [ConnectX-7]"
B200, H100 = "GB100 [B200]", "GH100 [H100 SXM5 80GB]"


def listing(kind, functions, gpu, detail=""):
    card = "".join(f"05:00.{n} {kind} controller: {CX7}\n{detail}" for n in range(functions))
    rail = f"18:00.0 Infiniband controller: {CX7}\n"
    return f"{card}{rail}1b:00.0 3D controller: NVIDIA Corporation {gpu}\n"


def adapters(text):
    return [at for at, device in devices(text).items() if device.role is Role.NIC]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (listing("Infiniband", 4, "Device 2901"), 1),
        (listing("Infiniband", 2, B200, "\t\t\t[VA] Vendor specific: MLX:SMDL=SW_MNG\n"), 1),
        (listing("Infiniband", 2, B200), 3),
        (listing("Ethernet", 4, H100), 5),
        (listing("Ethernet", 4, B200), 5),
    ],
)
def test_a_listing(text, count):
    assert len(adapters(text)) == count


@pytest.mark.parametrize(("gpu", "count"), [(B200, 1), (H100, 5)])
def test_a_tree_which_prints_no_class(gpu, count):
    tree = f"""\
-[0000:00]-+-01.0-[05]--+-00.0  {CX7}
           |            +-00.1  {CX7}
           |            +-00.2  {CX7}
           |            \\-00.3  {CX7}
           +-02.0-[18]----00.0  {CX7}
           \\-03.0-[1b]----00.0  NVIDIA Corporation {gpu}
"""
    assert len(adapters(tree)) == count
