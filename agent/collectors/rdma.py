"""Reads /sys/class/infiniband."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import Tree, unexpected
from nodevet.model.pci import card_of
from nodevet.model.rdma import ERROR_COUNTER_CEILINGS, ETHERNET, Nic, Port, PortState
from nodevet.model.reading import Missing, Reading, T, Why, is_missing, value_or

ADAPTERS = "sys/class/infiniband"
_STATES = {
    1: PortState.DOWN,
    2: PortState.INIT,
    3: PortState.ARMED,
    4: PortState.ACTIVE,
    5: PortState.ACTIVE,  # ACTIVE_DEFER: still up, while the link recovers from an error.
}
_PHYSICAL_STATES = {
    1: "Sleep",
    2: "Polling",
    3: "Disabled",
    4: "PortConfigurationTraining",
    5: "LinkUp",
    6: "LinkErrorRecovery",
    7: "Phy Test",
}
_GID_SLOTS = 16  # The table has hundreds, but the kernel fills it from the start.
_BYTES_PER_DATA_UNIT = 4
_SWITCH_MANAGER_MARK = b"SMDL=SW_MNG"
_NVSWITCHES = "sys/bus/pci/drivers/nvidia-nvswitch"
_CONNECTX7 = "MT4129"


def list_nics(tree: Tree) -> Iterator[object]:
    names = tree.names(ADAPTERS)
    if isinstance(names, Missing):
        # The folder exists only while an RDMA driver is loaded.
        yield [] if names.why is Why.ABSENT and tree.exists("sys/class") else names
        return
    adapters = [name for name in names if _is_adapter(tree, f"{ADAPTERS}/{name}")]
    yield adapters
    for name in adapters:
        yield Task(("nic", name), partial(read_nic, tree, name))


def _is_adapter(tree: Tree, folder: str) -> bool:
    """Leaves out a host's virtual functions, and software devices such as rxe."""
    if tree.exists(f"{folder}/device/physfn"):
        return False
    if not isinstance(tree.link(folder), Missing):
        return not isinstance(tree.pci_function_of(folder), Missing)
    return not is_missing(tree.names(folder), Why.ABSENT)


def read_nic(tree: Tree, name: str) -> Iterator[Nic]:
    folder = f"{ADAPTERS}/{name}"
    nic = Nic(source="sysfs", name=name, pci=tree.pci_function_of(folder))
    yield nic
    numbers = tree.names(f"{folder}/ports")
    nic = replace(
        nic,
        model=tree.text(f"{folder}/hca_type"),
        board=tree.text(f"{folder}/board_id"),
        firmware=tree.text(f"{folder}/fw_ver"),
        guid=tree.text(f"{folder}/node_guid"),
        trouble=numbers if isinstance(numbers, Missing) else None,
    )
    if _manages_nvswitches(tree, nic):
        yield replace(nic, manages_nvswitches=True)  # Reading its counters floods the kernel log.
        return
    folders = {
        int(number): f"{folder}/ports/{number}"
        for number in value_or(numbers, [])
        if number.isascii() and number.isdigit()
    }
    nic = replace(
        nic, ports=tuple(read_port(tree, path, number) for number, path in folders.items())
    )
    yield nic
    yield replace(nic, ports=tuple(with_counters(tree, folders[p.number], p) for p in nic.ports))


def _manages_nvswitches(tree: Tree, nic: Nic) -> bool:
    """The manager is a ConnectX-7 with four functions, of which only some carry the mark."""
    if nic.model != _CONNECTX7 and not isinstance(nic.model, Missing):
        return False
    # The adapter serves its VPD a word at a time, so boards with switches on the bus are spared it.
    if any(":" in name for name in value_or(tree.names(_NVSWITCHES), [])):
        return False
    own = tree.data(f"{ADAPTERS}/{nic.name}/device/vpd", 4096)
    if _SWITCH_MANAGER_MARK in value_or(own, b""):
        return True
    if isinstance(nic.pci, Missing):
        return False
    functions = [f"sys/bus/pci/devices/{card_of(nic.pci)}.{number}" for number in range(4)]
    if is_missing(own, Why.DENIED):
        # The mark needs root. Network ConnectX-7s have at most two InfiniBand functions.
        return all(
            tree.number(f"{path}/class", 16) == 0x020700 and not tree.exists(f"{path}/physfn")
            for path in functions
        )
    others = (path for path in functions if not path.endswith(nic.pci))
    return any(_SWITCH_MANAGER_MARK in value_or(tree.data(f"{p}/vpd", 4096), b"") for p in others)


def read_state(tree: Tree, folder: str) -> Reading[PortState]:
    return _numbered(tree, f"{folder}/state", _STATES)


def read_port(tree: Tree, folder: str, number: int) -> Port:
    return Port(
        source="sysfs",
        number=number,
        state=read_state(tree, folder),
        physical_state=_numbered(tree, f"{folder}/phys_state", _PHYSICAL_STATES),
        link_layer=tree.text(f"{folder}/link_layer"),
        rate_gbps=_rate(tree, f"{folder}/rate"),
        lid=tree.number(f"{folder}/lid", 16),
        sm_lid=tree.number(f"{folder}/sm_lid", 16),
    )


def _numbered(tree: Tree, path: str, meanings: dict[int, T]) -> Reading[T]:
    text = tree.text(path)
    if isinstance(text, Missing):
        return text
    match = re.match(r"([0-9]):", text)
    return meanings.get(int(match[1]) if match else -1) or unexpected(path, text)


def _rate(tree: Tree, path: str) -> Reading[float]:
    text = tree.text(path)
    if isinstance(text, Missing):
        return text
    match = re.match(r"([0-9]{1,5}(?:\.[0-9]+)?) Gb/sec", text)
    return float(match[1]) if match else unexpected(path, text)


def with_counters(tree: Tree, folder: str, port: Port) -> Port:
    return replace(
        port,
        gids=_gids(tree, folder, _GID_SLOTS if port.link_layer == ETHERNET else 1),
        errors=_errors(tree, folder),
        transmit_wait=tree.number(f"{folder}/counters/port_xmit_wait"),
        sent_bytes=_traffic(tree, folder, "port_xmit_data", "tx_bytes"),
        received_bytes=_traffic(tree, folder, "port_rcv_data", "rx_bytes"),
    )


def _gids(tree: Tree, folder: str, slots: int) -> Reading[tuple[str, ...]]:
    gids = []
    for slot in range(slots):
        gid = tree.text(f"{folder}/gids/{slot}")
        if isinstance(gid, Missing) and gid.why is not Why.UNSUPPORTED:  # EINVAL: an unused slot.
            if slot == 0:
                return Missing(gid.why, "the GID table cannot be read", gid.remedy)
            break
        # An unused slot can hold the link-local prefix with no interface id after it.
        if isinstance(gid, str) and gid.removeprefix("fe80").strip("0:"):
            gids.append(gid)
    return tuple(gids)


def _errors(tree: Tree, folder: str) -> Reading[tuple[tuple[str, int], ...]]:
    counts = {name: tree.number(f"{folder}/counters/{name}") for name in ERROR_COUNTER_CEILINGS}
    known = tuple((name, count) for name, count in counts.items() if isinstance(count, int))
    return known or next(count for count in counts.values() if isinstance(count, Missing))


def _traffic(tree: Tree, folder: str, counter: str, efa_counter: str) -> Reading[int]:
    units = tree.number(f"{folder}/counters/{counter}")
    if isinstance(units, int):
        return units * _BYTES_PER_DATA_UNIT
    return value_or(tree.number(f"{folder}/hw_counters/{efa_counter}"), units)
