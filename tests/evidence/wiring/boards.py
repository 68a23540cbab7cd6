"""Writes what lspci prints for an eight-GPU board with NVSwitches."""

GPU = "NVIDIA Corporation Device 2330"
SWITCH = "NVIDIA Corporation GH100 [H100 NVSwitch]"
UNCORE = "Intel Corporation Device 3258"
GPU_BUSES = (0x19, 0x3B, 0x4C, 0x5D, 0x9B, 0xBB, 0xCB, 0xDB)
SWITCH_BUSES = (0x05, 0x07, 0x09, 0x0B)


def _cards(without):
    cards = {bus: ("3D controller", GPU) for bus in GPU_BUSES if bus != without}
    return sorted((cards | dict.fromkeys(SWITCH_BUSES, ("Bridge", SWITCH))).items())


def listing(without=None, narrow=None):
    lines = [f"00:00.0 System peripheral: {UNCORE}", "\tControl: I/O-"]
    for bus, (kind, name) in _cards(without):
        lines += [
            f"{bus - 1:02x}:01.0 PCI bridge: Intel Corporation Device 352a",
            f"\tBus: primary={bus - 1:02x}, secondary={bus:02x}, subordinate={bus:02x}",
            "\t\tLnkCap:\tPort #1, Speed 32GT/s, Width x16, ASPM L1",
            f"{bus:02x}:00.0 {kind}: {name} (rev a1)",
            "\tControl: I/O- Mem+",
            "\t\tLnkCap:\tPort #0, Speed 32GT/s, Width x16, ASPM L1",
            f"\t\tLnkSta:\tSpeed 32GT/s, Width {'x4 (downgraded)' if bus == narrow else 'x16'}",
        ]
    return "\n".join([*lines, f"ff:1e.0 System peripheral: {UNCORE}", ""])


def tree(without=None):
    lines = [f"-+-[0000:00]---00.0  {UNCORE}"]
    for bus, (_, name) in _cards(without):
        lines.append(f" +-[0000:{bus - 1:02x}]---01.0-[{bus:02x}]----00.0  {name}")
    return "\n".join([*lines[:-1], lines[-1].replace("+", "\\"), ""])
