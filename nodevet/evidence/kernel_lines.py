"""Recognises the kernel log lines that matter, whatever stands in front of them."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nodevet.model.events import Grade, Kind
from nodevet.model.pci import pci_address


class Sighting(Struct, frozen=True, cache_hash=True):
    """What makes one line like another."""

    kind: Kind
    code: int | None = None
    pci: str | None = None
    device: str | None = None
    grade: Grade = Grade.UNSTATED
    demand: int | None = None


class Identity(NamedTuple):
    """The driver names the GPU just before its Xid. The serial's line may have no address."""

    pci: str | None
    uuid: str | None = None
    serial: str | None = None


# Every call on a lost GPU logs this, long after the line that names the GPU has scrolled away.
GPU_IS_LOST = Sighting(Kind.FELL_OFF_BUS, grade=Grade.DETAIL)

_BDF = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
_ANY_ADDRESS = re.compile(rf"\b{_BDF}")
_address = lru_cache(maxsize=1024)(pci_address)

_XID = re.compile(r"NVRM: +Xid(?: *\((?:PCI:)?([^ )]{0,24})[^)]{0,40}\))? ?: *([0-9]{1,6})\b")
# A process chooses its own name, so these insist on more text than a name's 15 characters hold.
_LINK_GRADE = re.compile(r" (Fatal|Nonfatal) +XC ?\d i ?\d Link ")
_BARE_GRADE = re.compile(r"(?:, |: )[A-Z][A-Z0-9_ ]{2,30} (Fatal|Nonfatal)\b")
_DEMAND = re.compile(r"recovery action changed from .{1,60}? to 0x([0-9a-fA-F]{1,8})\b")
_PROCESS_NAME = re.compile(r"name=.{0,15}?, ")
_SXID = re.compile(r"SXid +\((?:PCI:)?([^ )]{0,24})\): +([0-9]{1,6})\b,? *([A-Za-z-]*)")
_MANAGER_SXID = re.compile(
    r"detected NVSwitch (fatal|non-fatal) error ([0-9]{1,6})\b(?:.{0,80}?bus id (\S{1,24}))?"
)
_SXID_GRADES = {
    "fatal": Grade.FATAL,
    "non-fatal": Grade.NONFATAL,
    "correctable": Grade.CORRECTED,
    "severity": Grade.DETAIL,
    "data": Grade.DETAIL,
}
_UUID = re.compile(rf"NVRM: GPU at (?:PCI:)?({_BDF}): (GPU-[0-9a-fA-F-]{{36}})")
_SERIAL = re.compile(r"GPU (?:Board Serial Number:|serial number is) ([0-9A-Za-z]{6,30})")
_NONE_STARTED = re.compile(r"None of the NVIDIA (?:devices|graphics adapters) were initialized")
_AER = re.compile(r"PCIe Bus Error: severity=(Corrected|Correctable|Unc\w+ \((?:Non-)?Fatal\))")
_AER_NOTICE = re.compile(r"AER: (?:Multiple )?Unc\w+ \((Non-)?Fatal\) error (?:message )?received")
_UNSUPPORTED_REQUEST = re.compile(r"\[20\] (?:UnsupReq|Unsupported Request)")
_EDAC = re.compile(
    r"EDAC (?:\w+ )?(MC\d+): (?:([0-9]{1,9}) )?(CE|UE)\b(?:.{0,200}? on ([^(]{1,80}))?"
)
_MCE_STATUS = re.compile(r"Machine Check.{0,40}? Bank \d+: ([0-9a-f]{16})")
# The firmware's reports of this boot are numbered, as in {1}[Hardware Error].
_OF_PREVIOUS_BOOT = re.compile(r"(?<!\})\[Hardware Error\]: event severity: (?:fatal|recoverable)")
_UNCORRECTED = re.compile(
    r"event severity: fatal|Uncorrected(?!: (?:true|false))|System Fatal error"
)
_MCE_UNCORRECTED_BIT = 1 << 61
_NVME = re.compile(r"\bnvme (nvme\d+): (.*)")
_NVME_RESET = re.compile(r"timeout, (?:reset|disable) controller|^controller is down")
_MLX5_SEVERITY = re.compile(r"Health issue observed, .{0,80}?severity\((\d)\)")
_SYSLOG_CRITICAL = 2


def _first_address(line: str, after: str) -> str | None:
    match = _ANY_ADDRESS.search(line, max(line.find(after), 0))
    return _address(match[0]) if match else None


def _last_address(line: str, before: int) -> str | None:
    found = _ANY_ADDRESS.findall(line, max(before - 200, 0), before)
    return _address(found[-1]) if found else None


@lru_cache(maxsize=1024)  # A storm repeats a few of these many thousand times.
def _plain_xid(address: str | None, code: str) -> Sighting:
    return Sighting(Kind.XID, int(code), _address(address or ""))


def _xid(line: str, match: re.Match[str]) -> Sighting:
    xid = _plain_xid(*match.groups())
    if xid.code == 154 and (change := _DEMAND.search(line, match.end())):
        demand = int(change[1], 16)
        return replace(xid, demand=demand, grade=Grade.UNSTATED if demand else Grade.RECOVERED)
    if "atal" in line and (word := _grade_word(line[match.end() :])):
        return replace(xid, grade=Grade.FATAL if word == "Fatal" else Grade.NONFATAL)
    return replace(xid, grade=Grade.FOLLOW_ON) if "caused by previous Xid" in line else xid


def _grade_word(text: str) -> str | None:
    found = _LINK_GRADE.search(text) or _BARE_GRADE.search(_PROCESS_NAME.sub("", text, count=1))
    return found[1] if found else None


def _nvidia(line: str) -> Sighting | Identity | None:
    if "fallen off the bus" in line:
        return Sighting(Kind.FELL_OFF_BUS, pci=_first_address(line, "NVRM"))
    if "[NV_ERR_GPU_IS_LOST]" in line:
        return GPU_IS_LOST
    if "RmInitAdapter failed" in line:
        return Sighting(Kind.INIT_FAILED, pci=_first_address(line, "NVRM"))
    # The driver carries on past any other unassigned BAR, and past a probe that only some fail.
    if "BAR0 is 0M @" in line or _NONE_STARTED.search(line):
        return Sighting(Kind.INIT_FAILED, pci=_first_address(line, "NVRM"))
    if "rm_init_adapter" in line and "failed" in line:
        return Sighting(Kind.INIT_FAILED, pci=_first_address(line, "NVRM"), grade=Grade.DETAIL)
    if "NVIDIA probe routine failed for" in line:
        return Sighting(Kind.INIT_FAILED, grade=Grade.NONFATAL)
    if "API mismatch" in line:
        return Sighting(Kind.API_MISMATCH)
    if "NV_ERR_RESET_REQUIRED" in line:
        return Sighting(Kind.RESET_REQUIRED)
    if "NVRM: loading NVIDIA" in line:
        return Sighting(Kind.DRIVER_LOAD)
    if match := _UUID.search(line):
        return Identity(_address(match[1]), uuid=match[2])
    if match := _SERIAL.search(line):
        return Identity(_first_address(line, "NVRM"), serial=match[1])
    if "The NVIDIA GPU" in line:  # Opens the three-line form of "fallen off the bus".
        return Identity(_first_address(line, "NVRM"))
    return None


def _switch(line: str) -> Sighting | None:
    if not (match := _SXID.search(line)):
        return None
    grade = _SXID_GRADES.get(match[3].lower(), Grade.UNSTATED)
    return Sighting(Kind.SXID, int(match[2]), _address(match[1]), grade=grade)


def _fabric_manager(line: str) -> Sighting | None:
    if not (match := _MANAGER_SXID.search(line)):
        return None
    return Sighting(
        Kind.SXID, int(match[2]), _address(match[3] or ""), None, _SXID_GRADES[match[1]]
    )


_MLX5_PHRASES = (
    ("health recovery succeeded", Kind.NIC_RECOVERED),
    ("health revovery succeded", Kind.NIC_RECOVERED),  # As some kernels spell it.
    ("health compromised", Kind.NIC_FAILED),
    ("unrecoverable hardware error", Kind.NIC_FAILED),
    ("Will cause a leak of a command resource", Kind.NIC_FAILED),
    ("health recovery flow aborted", Kind.NIC_FAILED),
    ("health recovery failed", Kind.NIC_FAILED),
    ("Fatal error", Kind.NIC_FAILED),
    ("PCI slot is unavailable", Kind.NIC_FAILED),
    ("_one failed with error code -110", Kind.NIC_FAILED),  # The firmware never came up.
    ("Cable error", Kind.NIC_CABLE),
    ("insufficient power on the PCIe slot", Kind.NIC_POWER),
    ("TX timeout", Kind.NIC_TX_TIMEOUT),
    ("NETDEV WATCHDOG", Kind.NIC_TX_TIMEOUT),
    ("available PCIe bandwidth, limited by", Kind.PCIE_LIMITED),
)


def _mlx5(line: str) -> Sighting | None:
    kind = next((kind for phrase, kind in _MLX5_PHRASES if phrase in line), None)
    if kind is None and (match := _MLX5_SEVERITY.search(line)):
        kind = Kind.NIC_FAILED if int(match[1]) <= _SYSLOG_CRITICAL else None
    return Sighting(kind, pci=_first_address(line, "mlx5")) if kind else None


def _aer(line: str) -> Sighting | None:
    if match := _AER.search(line):
        grade = Grade.NONFATAL if "Non-Fatal" in match[1] else Grade.FATAL
        grade = Grade.CORRECTED if match[1].startswith("Correct") else grade
        return Sighting(Kind.AER, pci=_last_address(line, match.start()), grade=grade)
    if (at := line.lower().find("aer: device recovery failed")) >= 0:
        return Sighting(Kind.AER, None, _last_address(line, at), "recovery failed", Grade.DETAIL)
    if match := _UNSUPPORTED_REQUEST.search(line):
        where = _last_address(line, match.start())
        return Sighting(Kind.AER, None, where, "unsupported request", Grade.DETAIL)
    if (at := line.find("DPC: ERR_FATAL")) >= 0:
        return Sighting(Kind.AER, None, _last_address(line, at), "fatal notice", Grade.DETAIL)
    if (match := _AER_NOTICE.search(line)) and not match[1]:
        # The device may be too far gone for the kernel to print the usual report after this.
        where = _last_address(line, match.start())
        return Sighting(Kind.AER, None, where, "fatal notice", Grade.DETAIL)
    return None


def _machine_check(line: str) -> Sighting | None:
    if match := _MCE_STATUS.search(line):
        uncorrected = int(match[1], 16) & _MCE_UNCORRECTED_BIT
        return Sighting(Kind.MCE, grade=Grade.FATAL if uncorrected else Grade.CORRECTED)
    if _OF_PREVIOUS_BOOT.search(line):  # Some firmware shows the same record at every boot.
        return Sighting(Kind.MCE, device="previous boot", grade=Grade.NONFATAL)
    if _UNCORRECTED.search(line):
        return Sighting(Kind.MCE, grade=Grade.FATAL)
    if "event severity: recoverable" in line or ": Deferred error" in line:
        return Sighting(Kind.MCE, grade=Grade.NONFATAL)
    if "event severity: corrected" in line or "Machine check events logged" in line:
        return Sighting(Kind.MCE, grade=Grade.CORRECTED)
    if ": Corrected error, no action" in line:  # AMD's decoder.
        return Sighting(Kind.MCE, grade=Grade.CORRECTED)
    return None


def _edac(line: str) -> Sighting | None:
    if not (match := _EDAC.search(line)):
        return None
    grade = Grade.CORRECTED if match[3] == "CE" else Grade.FATAL
    return Sighting(Kind.EDAC, device=(match[4] or match[1]).strip(), grade=grade)


def _nvme(line: str) -> Sighting | None:
    if not (match := _NVME.search(line)):
        return None
    text = match[2]
    if text.startswith(("Removing after probe failure", "Disabling device after reset failure")):
        return Sighting(Kind.NVME, device=match[1], grade=Grade.FATAL)
    if _NVME_RESET.search(text):
        return Sighting(Kind.NVME, device=match[1], grade=Grade.NONFATAL)
    return None


_READERS: dict[str, Callable[[str], Sighting | Identity | None]] = {
    "NVRM": _nvidia,
    "SXid": _switch,
    "NVSwitch": _fabric_manager,
    "mlx5": _mlx5,
    "PCIe Bus Error": _aer,
    "AER": _aer,
    "DPC: ERR_FATAL": _aer,
    "[20] Unsup": _aer,
    "Hardware Error": _machine_check,
    "EDAC": _edac,
    "nvme nvme": _nvme,
}
KEYWORDS = tuple(_READERS)  # A line that holds none of these is of no interest.


def recognise(line: str) -> Sighting | Identity | None:
    if "Xid" in line and (match := _XID.search(line)):
        return _xid(line, match)
    for keyword, reader in _READERS.items():
        if keyword in line and (found := reader(line)):
            return found
    return None


def errors_in(line: str) -> int:
    """How many errors an EDAC line reports."""
    match = _EDAC.search(line)
    return int(match[2]) if match and match[2] else 1
