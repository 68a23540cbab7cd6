"""Reads an NVMe drive's health log, or else the little that hwmon tells of it."""

import fcntl
import os
import struct
from array import array

from msgspec.structs import replace

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.host import NvmeController
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

_ADMIN_COMMAND = 0xC0484E41  # NVME_IOCTL_ADMIN_CMD, on x86-64 and arm64 alike.
_COMMAND = struct.Struct("=B3xI16xQ4xII28x")  # Opcode, namespace, buffer, length and dword 10.
_GET_LOG_PAGE, _HEALTH_LOG, _WHOLE_DRIVE = 0x02, 0x02, 0xFFFFFFFF
_RETAIN_EVENTS = 1 << 15  # Or the drive would take this read for an answer to its alarm.
_LOG_BYTES = 512
_STATUS_CODE = 0x7FF  # With its type, and without the bits about trying again.
_NO_SUCH_LOG = (0x001, 0x002, 0x00B, 0x109)  # Invalid opcode, field, namespace or log page.
_TEMPERATURE_WARNING = 0x02
_FROM_THE_LOG = ("critical_warning", "spare_percent", "used_percent", "media_errors")
_NEEDS_ROOT = Missing(Why.DENIED, "reading a drive's health log needs root", "run as root")
_REMOTE = Missing(Why.UNSUPPORTED, "the drive is in another machine")


def with_health(tree: Tree, folder: str, drive: NvmeController) -> NvmeController:
    log: Reading[bytes]
    if value_or(drive.transport, "pcie") != "pcie":
        log = _REMOTE
    elif drive.state != "live":  # A command would wait for the controller to come back.
        log = Missing(Why.LOST, "the controller is not live")
    elif isinstance(log := _health_log(tree, drive.name), Missing):
        return _with_hwmon(tree, folder, replace(drive, **dict.fromkeys(_FROM_THE_LOG, log)))
    if isinstance(log, Missing):
        return replace(drive, **dict.fromkeys((*_FROM_THE_LOG, "too_hot"), log))
    warning, kelvin, spare, used = struct.unpack_from("<BHBxB", log)
    return replace(
        drive,
        critical_warning=warning,
        too_hot=bool(warning & _TEMPERATURE_WARNING),
        temperature_c=kelvin - 273 if kelvin else UNTOLD,
        spare_percent=spare,
        used_percent=used,
        media_errors=min(int.from_bytes(log[160:176], "little"), (1 << 63) - 1),
    )


def _health_log(tree: Tree, name: str) -> Reading[bytes]:
    if not isinstance(tree, DirectoryTree):
        return UNTOLD
    entering(f"reading the health log of /dev/{name}")
    log = array("B", bytes(_LOG_BYTES))
    try:
        descriptor = os.open(tree.path(f"dev/{name}"), os.O_RDONLY | os.O_NOCTTY)
        try:
            for retain in (_RETAIN_EVENTS, 0):  # Before NVMe 1.3 that bit was reserved.
                page = (_LOG_BYTES // 4 - 1) << 16 | retain | _HEALTH_LOG
                # The timeout stays the kernel's: it resets a controller when one runs out.
                command = _COMMAND.pack(_GET_LOG_PAGE, _WHOLE_DRIVE, *log.buffer_info(), page)
                if not (status := fcntl.ioctl(descriptor, _ADMIN_COMMAND, bytearray(command))):
                    return log.tobytes()
        finally:
            os.close(descriptor)
    except PermissionError:
        return _NEEDS_ROOT
    except FileNotFoundError:
        return Missing(Why.ABSENT, "the drive has no file in /dev", "run nodevet on the host")
    except OSError as error:
        return Missing(Why.FAILED, f"cannot read the drive's health log: {error.strerror}")
    if (code := status & _STATUS_CODE) not in _NO_SUCH_LOG:
        return Missing(Why.FAILED, f"the drive refused its health log with status {code:#x}")
    return Missing(Why.UNSUPPORTED, "the drive keeps no health log")


def _with_hwmon(tree: Tree, folder: str, drive: NvmeController) -> NvmeController:
    for parent in (folder, f"{folder}/device/hwmon"):  # Its place depends on the kernel.
        for chip in value_or(tree.names(parent), []):
            if not chip.startswith("hwmon"):
                continue
            alarm = tree.number(f"{parent}/{chip}/temp1_alarm")
            if isinstance(alarm, Missing):
                return replace(drive, too_hot=alarm)
            # Each file costs a command to the drive.
            reading = tree.number(f"{parent}/{chip}/temp1_input") if alarm else UNTOLD
            celsius = reading if isinstance(reading, Missing) else round(reading / 1000)
            return replace(drive, too_hot=bool(alarm), temperature_c=celsius)
    reason = drive.critical_warning
    return replace(drive, too_hot=reason if isinstance(reason, Missing) else UNTOLD)
