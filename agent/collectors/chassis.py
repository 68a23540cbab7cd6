"""Reads the chassis' sensors from hwmon and the BMC."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from nodevet.agent.collectors.tree import DirectoryTree, Tree
from nodevet.model.chassis import Chassis, Sensor
from nodevet.model.reading import UNTOLD, Missing, Reading, Why, value_or

CHIPS = "sys/class/hwmon"
_BMC_DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")  # Where ipmitool looks.
_NO_BMC = Missing(Why.UNSUPPORTED, "there is no BMC")
_UNFINISHED = Missing(Why.FAILED, "the chassis' sensors did not all answer in time")
_OTHER_ROOT = Missing(Why.ABSENT, "the BMC is not asked under --root", "run nodevet on the host")
_CLOSED = Missing(Why.DENIED, "the BMC is not open to this user", "run as root")


def read_chassis(tree: Tree, limit_s: float = 3) -> Iterator[Reading[Chassis]]:
    """`limit_s` bounds the wait for the BMC."""
    sensors: tuple[Sensor, ...] = ()
    if chips := value_or(tree.names(CHIPS), []):
        from nodevet.agent.collectors.chassis_hwmon import read_chip

        for chip in chips:
            yield Chassis(sensors=sensors, events=_UNFINISHED, gap=_UNFINISHED)
            sensors += tuple(read_chip(tree, f"{CHIPS}/{chip}"))
    if not isinstance(tree, DirectoryTree):  # A copy cannot show that there is nothing more.
        yield Chassis(sensors=sensors) if sensors else UNTOLD
        return
    device = next((path for path in _BMC_DEVICES if tree.exists(path)), None)
    if device is None:
        yield Chassis(sensors=sensors, events=_NO_BMC)
    elif not tree.is_this_machine:
        yield Chassis(sensors=sensors, events=_OTHER_ROOT, gap=_OTHER_ROOT)
    elif not os.access(tree.path(device), os.R_OK | os.W_OK):
        yield Chassis(sensors=sensors, events=_CLOSED, gap=_CLOSED)
    else:
        from nodevet.agent.collectors.chassis_bmc import read_bmc

        yield Chassis(sensors=sensors, events=_UNFINISHED, gap=_UNFINISHED)
        for told in read_bmc(limit_s):
            yield replace(told, sensors=sensors + told.sensors)
