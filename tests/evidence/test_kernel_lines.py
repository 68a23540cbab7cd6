"""Kinds of kernel line, each beside one that only looks like it."""

import pytest

from nodevet.model.events import Grade, Kind
from tests.evidence.saved import LOST, dmesg, read_one

NIC = "mlx5_core 0000:29:00.0:"
PORT = "pcieport 0000:80:01.0:"
GONE = "NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST]"


def events(*lines):
    return read_one([dmesg(5, line) for line in lines]).log.events


@pytest.mark.parametrize(
    ("line", "kind", "grade"),
    [
        ("NVRM: Xid: 13, 0000 02005600", Kind.XID, Grade.UNSTATED),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, Contained", Kind.XID, Grade.UNSTATED),
        ("NVRM: Xid (PCI:0000:3b:00): 149, NETIR Fatal XC0 i0 Link 08 (0)", Kind.XID, Grade.FATAL),
        (
            "NVRM: Xid (PCI:0000:3b:00): 45, Ch 1 caused by previous Xid 149",
            Kind.XID,
            Grade.FOLLOW_ON,
        ),
        ("nvidia-nvswitch1: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3", Kind.SXID, Grade.FATAL),
        (GONE, Kind.FELL_OFF_BUS, Grade.DETAIL),
        (
            f"{NIC} probe_one:19:(pid 7): mlx5_init_one failed with error code -110",
            Kind.NIC_FAILED,
            None,
        ),
        (f"{NIC} print_health_info:4:(pid 0): PCI slot is unavailable", Kind.NIC_FAILED, None),
        (f"{NIC} health revovery succeded", Kind.NIC_RECOVERED, None),
        (f"{PORT} PCIe Bus Error: severity=Uncorrectable (Non-Fatal)", Kind.AER, Grade.NONFATAL),
        (f"{PORT} PCIe Bus Error: severity=Correctable, type=Physical", Kind.AER, Grade.CORRECTED),
        (f"{PORT} DPC: ERR_FATAL detected", Kind.AER, Grade.DETAIL),
        ("[Hardware Error]: Corrected error, no action required.", Kind.MCE, Grade.CORRECTED),
        ("[Hardware Error]: Deferred error, no action required.", Kind.MCE, Grade.NONFATAL),
        ("[Hardware Error]: System Fatal error.", Kind.MCE, Grade.FATAL),
        ("{2}[Hardware Error]: event severity: fatal", Kind.MCE, Grade.FATAL),
        ("[Hardware Error]: event severity: fatal", Kind.MCE, Grade.NONFATAL),  # Of the last boot.
        ("[Hardware Error]: Uncorrected, software containable error.", Kind.MCE, Grade.FATAL),
        ("NVRM: Xid(PCI:0000:3b:00) :48, pid=1", Kind.XID, None),
        ("NVRM: None of the NVIDIA devices were initialized.", Kind.INIT_FAILED, None),
        ("NVRM: BAR0 is 0M @ 0x0 (PCI:0000:3b:00.0)", Kind.INIT_FAILED, None),
        ("EDAC MC1: 1 UE memory read error on DIMM_B1 (page:0x0)", Kind.EDAC, Grade.FATAL),
        ("nvme nvme2: I/O 11 QID 0 timeout, disable controller", Kind.NVME, Grade.NONFATAL),
    ],
)
def test_line_is_recognised(line, kind, grade):
    assert [(e.kind, e.grade) for e in events(line)] == [(kind, grade or Grade.UNSTATED)]


@pytest.mark.parametrize(
    "line",
    [
        f"{NIC} probe_one:19:(pid 7): mlx5_init_one failed with error code -12",
        f"{NIC} Port module event: module 0, Cable unplugged",
        f"{PORT} AER: enabled with IRQ 26",
        f"{PORT} DPC: error containment capabilities: Int Msg #0",
        "{1}[Hardware Error]:     Uncorrected: false",
        "NVRM: BAR3 is 0M @ 0x0 (PCI:0000:3b:00.0)",
        "NVRM: The NVIDIA probe routine was not called for 2 device(s).",
        "EDAC MC0: Giving out device to module skx_edac",
        "nvme nvme2: Shutdown timeout set to 10 seconds",
    ],
)
def test_ordinary_line_is_not(line):
    assert events(line) == ()


def test_calls_on_a_lost_gpu_add_nothing_once_it_is_named():
    assert [event.code for event in events(GONE, LOST, GONE)] == [79]
