"""Reads a GPU's NVLinks and C2C links."""

from typing import Any

import pynvml as nv
from msgspec.structs import replace

from nodevet.agent.collectors.nvml.fabric import read_fabric
from nodevet.agent.collectors.nvml.gate import Device, FieldKey, then
from nodevet.model.gpu import C2cLink, FarEnd, Gpu, LinkState, NvLink
from nodevet.model.pci import pci_address
from nodevet.model.reading import Missing, Reading, Why, first_known, is_missing, value_or

Fields = dict[FieldKey, Reading[int]]

FIELDS: tuple[FieldKey, ...] = (
    nv.NVML_FI_DEV_NVLINK_LINK_COUNT,
    nv.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
    nv.NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT,
    nv.NVML_FI_DEV_C2C_LINK_COUNT,
)
_STATES = {
    nv.NVML_NVLINK_STATE_INACTIVE: LinkState.DOWN,
    nv.NVML_NVLINK_STATE_ACTIVE: LinkState.UP,
    nv.NVML_NVLINK_STATE_SLEEP: LinkState.ASLEEP,
    3: LinkState.BLOCKED,  # NVML_NVLINK_STATE_ACTIVE_TRAFFIC_DISABLED, which older bindings lack.
}
_FAR_ENDS = {
    nv.NVML_NVLINK_DEVICE_TYPE_GPU: FarEnd.GPU,
    nv.NVML_NVLINK_DEVICE_TYPE_IBMNPU: FarEnd.CPU,
    nv.NVML_NVLINK_DEVICE_TYPE_SWITCH: FarEnd.SWITCH,
}
_HOPPER_ERRORS = {
    "replay": nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    "recovery": nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    "crc": nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
}
_BLACKWELL_ERRORS = {
    "receive": nv.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    "integrity": nv.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    "recovery": nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    "symbol": nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
}
_OLDER_ERRORS = {
    "replay": nv.NVML_NVLINK_ERROR_DL_REPLAY,
    "recovery": nv.NVML_NVLINK_ERROR_DL_RECOVERY,
    "crc": nv.NVML_NVLINK_ERROR_DL_CRC_FLIT,
    "data-crc": nv.NVML_NVLINK_ERROR_DL_CRC_DATA,
}
# Before Hopper these are true totals over all links. On Hopper they succeed and always read 0.
_OLDER_ERROR_TOTALS = {
    "replay": nv.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
    "recovery": nv.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
    "crc": nv.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    "data-crc": nv.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
}
_BEFORE_HOPPER = ("Pascal", "Volta", "Turing", "Ampere")
_SENT, _RECEIVED = (
    nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
)
# Bytes on the wire, which NVLink 5 counts where it does not count the payload.
_WIRE_BYTES = {
    _SENT: nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
    _RECEIVED: nv.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
}
_NOT_ASKED = Missing(Why.ABSENT, "every link is up, so its switch was not looked up")
_WHOLE_SETS = (12, 18)  # The links of an A100, and of later GPUs.
_MAX_C2C_LINKS = 64
_LINKS_TO_TRY = 6  # Of a GPU that gives no count, before it is taken to have none.


def with_links(device: Device, gpu: Gpu, fields: Fields) -> Gpu:
    return replace(
        gpu,
        nvlinks=_nvlinks(device, gpu, fields),
        c2c_links=_c2c_links(device, fields[nv.NVML_FI_DEV_C2C_LINK_COUNT]),
        fabric=read_fabric(device),
    )


def _nvlinks(device: Device, gpu: Gpu, fields: Fields) -> Reading[tuple[NvLink, ...]]:
    states = _link_states(device, fields[nv.NVML_FI_DEV_NVLINK_LINK_COUNT])
    if isinstance(states, Missing):
        return states
    up = [index for index, state in states.items() if state in (LinkState.UP, LinkState.ASLEEP)]
    older = gpu.architecture in _BEFORE_HOPPER
    counters = _HOPPER_ERRORS if gpu.architecture == "Hopper" else _BLACKWELL_ERRORS
    if isinstance(gpu.architecture, Missing):
        counters = {**_HOPPER_ERRORS, **_BLACKWELL_ERRORS}
    per_link = [
        nv.NVML_FI_DEV_NVLINK_GET_SPEED,
        _SENT,
        _RECEIVED,
        *(() if older else counters.values()),
    ]
    totals = list(_OLDER_ERROR_TOTALS.values()) if older and up else []
    values = device.fields([*((field, index) for index in up for field in per_link), *totals])
    all_clean = bool(totals) and all(values[field] == 0 for field in totals)
    uncounted = [] if older else [n for n in up if is_missing(values[_SENT, n], Why.UNSUPPORTED)]
    wire = device.fields([(field, index) for index in uncounted for field in _WIRE_BYTES.values()])
    ends = _far_ends(device, up, len(states), fields[nv.NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT])

    def traffic(field: int, index: int) -> Reading[int]:
        payload = then(values[field, index], _from_kib)
        return first_known(payload, wire.get((_WIRE_BYTES[field], index), payload))

    def errors(index: int) -> Reading[tuple[tuple[str, int], ...]]:
        if all_clean:
            return tuple((name, 0) for name in _OLDER_ERRORS)
        counts = {} if older else {name: values[field, index] for name, field in counters.items()}
        if all(isinstance(count, Missing) for count in counts.values()):
            counts = {
                name: device.get("NvLinkErrorCounter", index, counter)
                for name, counter in _OLDER_ERRORS.items()
            }
        known = tuple((name, count) for name, count in counts.items() if isinstance(count, int))
        return known or next(count for count in counts.values() if isinstance(count, Missing))

    def link(index: int) -> NvLink:
        if index not in up:
            return NvLink(source="NVML", index=index, state=states[index])
        return NvLink(
            source="NVML",
            index=index,
            state=states[index],
            speed_mbps=first_known(
                values[nv.NVML_FI_DEV_NVLINK_GET_SPEED, index],
                fields[nv.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON],
            ),
            far_end=ends[index][0],
            far_pci=ends[index][1],
            errors=errors(index),
            sent_bytes=traffic(_SENT, index),
            received_bytes=traffic(_RECEIVED, index),
        )

    return tuple(link(index) for index in states)


def _from_kib(kibibytes: int) -> int:
    return kibibytes * 1024


def _link_states(device: Device, count: Reading[int]) -> Reading[dict[int, Reading[LinkState]]]:
    """Without a count we ask for every link that could exist, and keep those that do."""
    indices = range(min(value_or(count, nv.NVML_NVLINK_MAX_LINKS), nv.NVML_NVLINK_MAX_LINKS))
    values = device.fields([(nv.NVML_FI_DEV_NVLINK_GET_STATE, index) for index in indices])
    batched = any(isinstance(value, int) for value in values.values())
    states: dict[int, Reading[LinkState]] = {}
    for index, value in zip(indices, values.values(), strict=True):
        # A link within the count exists, so it is not written off on one call's word.
        if isinstance(count, int) or not (batched and is_missing(value, Why.UNSUPPORTED)):
            value = device.either(value, "NvLinkState", index)
        if is_missing(value, Why.UNSUPPORTED):
            if not states and isinstance(count, Missing) and index + 1 >= _LINKS_TO_TRY:
                break
            continue
        states[index] = then(value, _link_state)
    if not states and value_or(count, 0):
        detail = "NVML counts the GPU's NVLinks, but gives no state for them"
        return Missing(Why.ABSENT, detail, code=nv.NVML_ERROR_NOT_SUPPORTED)
    if not states and count != 0:
        return Missing(Why.UNSUPPORTED, "the GPU reports no NVLink")
    unread = [state for state in states.values() if isinstance(state, Missing)]
    return unread[0] if unread and len(unread) == len(states) else states


def _link_state(value: int) -> Reading[LinkState]:
    return _STATES.get(value) or Missing(Why.FAILED, f"NVLink state {value} is new to us")


def _far_ends(
    device: Device, up: list[int], present: int, switched: Reading[int]
) -> dict[int, tuple[Reading[FarEnd], Reading[str]]]:
    """Calls about one link are among the slowest, so only those that can tell something are made.

    A switch's address serves to name one that links are down to. Volta is always asked, because
    there a whole GPU does not vouch for the switches of a second board.
    """
    if switched == len(up) == present and present in _WHOLE_SETS:
        return dict.fromkeys(up, (FarEnd.SWITCH, _NOT_ASKED))
    kinds: dict[Reading[str], Reading[FarEnd]] = {}
    ends = {}
    for index in up:
        address = then(device.get("NvLinkRemotePciInfo", index), _far_address)
        if address not in kinds:
            kinds[address] = FarEnd.SWITCH if switched == len(up) else _far_end(device, index)
        ends[index] = kinds[address], address
    return ends


def _far_end(device: Device, index: int) -> Reading[FarEnd]:
    unknown = Missing(Why.UNSUPPORTED, "NVML does not know the link's far end")
    return then(device.get("NvLinkRemoteDeviceType", index), lambda t: _FAR_ENDS.get(t, unknown))


def _far_address(info: Any) -> Reading[str]:
    address = pci_address(info.busId)
    if address is None or ":ff:ff." in address:
        return Missing(Why.UNSUPPORTED, "the link's far end is hidden from this host")
    return address


def _c2c_links(device: Device, count: Reading[int]) -> Reading[tuple[C2cLink, ...]]:
    if isinstance(count, Missing):
        return count
    status, speed = nv.NVML_FI_DEV_C2C_LINK_GET_STATUS, nv.NVML_FI_DEV_C2C_LINK_GET_MAX_BW
    indices = range(min(count, _MAX_C2C_LINKS))
    values = device.fields([(field, index) for index in indices for field in (status, speed)])
    return tuple(
        C2cLink(index=index, up=then(values[status, index], bool), speed_mbps=values[speed, index])
        for index in indices
    )
