"""Which changes are judged at once. The rest, which drift all day, wait for the next judgement."""

from collections.abc import Mapping

from nodevet.agent.collectors.tasks import Key
from nodevet.model.gpu import ClockReason, Gpu
from nodevet.model.rdma import Nic
from nodevet.model.reading import Missing, value_or

_DRIFTING = frozenset(
    {
        "temperature_c",
        "memory_temperature_c",
        "thermal_margin_c",
        "fan_percent",
        "power_w",
        "sm_clock_mhz",
        "memory_clock_mhz",
        "utilization_percent",
        "memory_used_bytes",
        "ecc_corrected",
        "ecc_corrected_lifetime",
        "pcie_generation",
        "pcie_replays",
        "processes",
        "clock_reasons",  # These two are looked at more closely.
        "nvlinks",
    }
)
_SLOWDOWNS = int(ClockReason.HW_SLOWDOWN | ClockReason.HW_THERMAL | ClockReason.POWER_BRAKE)


def matters(key: Key, old: object, new: object, changed: Mapping[str, object] | None) -> bool:
    if changed is None:
        return old is None or key[0] not in ("users", "workloads", "edac")
    if isinstance(old, Gpu) and isinstance(new, Gpu):
        return (
            not _DRIFTING.issuperset(changed)
            or (value_or(old.clock_reasons, 0) ^ value_or(new.clock_reasons, 0)) & _SLOWDOWNS != 0
            or ("nvlinks" in changed and _links(old) != _links(new))
        )
    if isinstance(old, Nic) and isinstance(new, Nic):
        return set(changed) != {"ports"} or _ports(old) != _ports(new)
    return key[0] == "pci" and set(changed) != {"generation"}


def sets_off(key: Key, old: object, new: object) -> set[str]:
    """The areas that must be read again for a change to be judged against fresh facts."""
    if old is None:
        return set()
    if key[0] == "driver":
        return {"pci", "host"}
    if isinstance(old, Gpu) and isinstance(new, Gpu):
        return {"pci"} if (old.trouble, old.pcie_width) != (new.trouble, new.pcie_width) else set()
    if isinstance(new, Nic) and any(isinstance(port.state, Missing) for port in new.ports):
        return {"pci", "nic"}
    return {"nic", "nvme"} if key == ("pci", "") else set()


def _links(gpu: Gpu) -> list[bool]:
    return [link.is_up for link in value_or(gpu.nvlinks, ())]


def _ports(nic: Nic) -> list[object]:
    return [(port.state, port.rate_gbps) for port in nic.ports]
