"""InfiniBand and RoCE adapters."""

from enum import Enum

from nodevet.model.reading import UNTOLD, Missing, Reading, Sourced

INFINIBAND = "InfiniBand"
ETHERNET = "Ethernet"
LINK_UP = "LinkUp"

# Error counters under ports/N/counters, with the value at which each one sticks.
ERROR_COUNTER_CEILINGS = {
    "symbol_error": 0xFFFF,
    "link_error_recovery": 0xFF,
    "link_downed": 0xFF,
    "port_rcv_errors": 0xFFFF,
    "local_link_integrity_errors": 0xF,
    "excessive_buffer_overrun_errors": 0xF,
}


class PortState(Enum):
    DOWN = "Down"
    INIT = "Init"
    ARMED = "Armed"
    ACTIVE = "Active"


class Port(Sourced, frozen=True, kw_only=True):
    number: int
    state: Reading[PortState] = UNTOLD
    physical_state: Reading[str] = UNTOLD  # As the kernel spells it: LinkUp, Polling, Disabled.
    link_layer: Reading[str] = UNTOLD
    rate_gbps: Reading[float] = UNTOLD  # Gigabits. Meaningless unless the port is active.
    lid: Reading[int] = UNTOLD
    sm_lid: Reading[int] = UNTOLD
    gids: Reading[tuple[str, ...]] = UNTOLD  # The entries in use at the start of the table.
    errors: Reading[tuple[tuple[str, int], ...]] = UNTOLD  # Counter name and count.
    sent_bytes: Reading[int] = UNTOLD
    received_bytes: Reading[int] = UNTOLD
    transmit_wait: Reading[int] = UNTOLD  # Ticks spent waiting for credit: congestion, no fault.


class Nic(Sourced, frozen=True, kw_only=True):
    name: str
    trouble: Missing | None = None  # Set when the adapter as a whole could not be read.
    pci: Reading[str] = UNTOLD
    model: Reading[str] = UNTOLD
    board: Reading[str] = UNTOLD
    firmware: Reading[str] = UNTOLD
    guid: Reading[str] = UNTOLD
    manages_nvswitches: bool = False  # On B200 and later boards. It is no network adapter.
    ports: tuple[Port, ...] = ()

    def port_label(self, port: Port) -> str:
        alone = len(self.ports) == 1 and port.number == 1
        return self.name if alone else f"{self.name}:{port.number}"
