"""What a capture knows of each part, for its summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from nodevet.agent.capture.gather import DRIVER_GPUS, Capture
from nodevet.agent.capture.summary_past import remembered_at
from nodevet.agent.capture.vpd import parse_vpd
from nodevet.evidence.merge_readings import merge_all
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Finding
from nodevet.model.gpu import Gpu
from nodevet.model.pci import PciDevice, Role, card_of
from nodevet.model.reading import UNTOLD, Missing, value_or
from nodevet.model.record import KnownGpu, Record
from nodevet.report.as_json import iso_time

_MOST_XIDS = 8
_TOO_FEW_GPUS = "gpu.count"


def joined(facts: Iterable[tuple[str, object]]) -> object:
    """The facts that are known, or else the reason that the first is not."""
    facts = list(facts)
    words = [f"{label}{_word(fact)}" for label, fact in facts if not isinstance(fact, Missing)]
    return ", ".join(words) or facts[0][1]


def _word(fact: object) -> object:
    return ("yes" if fact else "no") if isinstance(fact, bool) else fact


def _as_gpu(known: KnownGpu) -> Gpu:
    serial, name, vbios = known.serial or UNTOLD, known.name or UNTOLD, known.vbios or UNTOLD
    return Gpu(uuid=known.uuid, serial=serial, name=name, vbios=vbios)


class Parts:
    """What is known of the part at each address, from whichever source still has it."""

    def __init__(self, capture: Capture, findings: Sequence[Finding]) -> None:
        self._snapshot, self._files = capture.snapshot, capture.files
        self._vpds = {
            path.split("/")[-2]: parse_vpd(content)
            for path, content in capture.files.items()
            if path.endswith("/vpd") and isinstance(content, bytes)
        }
        self._pci = {device.address: device for device in value_or(self._snapshot.pci, ())}
        self._gpus = {value_or(g.pci, g.label): g for g in value_or(self._snapshot.gpus, ())}
        log = self._snapshot.log
        self._events = () if isinstance(log, Missing) else log.events
        unlisted = [a for a, device in self._pci.items() if device.role is Role.GPU]
        unlisted += [e.pci for e in self._events if e.pci and e.kind is Kind.XID]
        for address in unlisted:
            self._gpus.setdefault(address, Gpu(pci=address))
        self._wear = {each.uuid: each for each in capture.wear}
        self._recalled: dict[str, KnownGpu] = {}
        self._seats: dict[str, PciDevice] = {}
        if capture.past:
            self._recall(capture.past.record, findings)

    def _recall(self, past: Record, findings: Sequence[Finding]) -> None:
        """The agent knew a lost GPU's identity and counts while it still answered."""
        addresses = [*self._gpus, *(finding.subject.pci for finding in findings)]
        if any(finding.rule == _TOO_FEW_GPUS for finding in findings):
            addresses += [known.pci for known in past.gpus if known.pci not in self._pci]
        for address in dict.fromkeys(filter(None, addresses)):
            gpu = self._gpus.get(address, Gpu(pci=address))
            known = remembered_at(past, address, self._snapshot, self._uuid(gpu, address))
            if known is None:
                continue
            accounts = [gpu, _as_gpu(known)]
            if wear := self._wear.get(known.uuid):
                accounts.append(wear.gpu)
                self._seats |= {address: wear.seat} if wear.seat else {}
            self._gpus[address], self._recalled[address] = merge_all(accounts), known

    def blamed_by(self, finding: Finding) -> list[str]:
        """A count names only the empty port, or nothing. The agent knows which GPU was there."""
        address = finding.subject.pci
        left = [each for each in self._recalled if each not in self._pci]
        if finding.rule != _TOO_FEW_GPUS or not left:
            return [address] if address else []
        below = [each for each, seat in self._seats.items() if address and seat.parent == address]
        return below or left

    def facts(self, address: str) -> Iterator[tuple[str, object]]:
        device = self._pci.get(address)
        yield "PCI address", address
        yield "slot", self._slot(address)
        if gpu := self._gpus.get(address):
            yield from self._gpu_facts(gpu, address)
            return
        yield "model", device.name if device else UNTOLD
        for drive in value_or(self._snapshot.nvme, ()):
            if drive.pci == address:
                yield from (("drive", drive.model), ("serial", drive.serial))
        for nic in value_or(self._snapshot.nics, ()):
            if nic.pci == address:
                yield "serial", self._vpd(address, "SN")
                yield "part number", self._vpd(address, "PN")
                yield from (("board", nic.board), ("firmware", nic.firmware), ("GUID", nic.guid))

    def _gpu_facts(self, gpu: Gpu, address: str) -> Iterator[tuple[str, object]]:
        device = self._pci.get(address)
        if not isinstance(gpu.module_id, Missing):
            yield "module", gpu.module_id
        named = self._from_driver(address, "Model", device.name if device else UNTOLD)
        yield "model", value_or(gpu.name, named)
        yield "serial", self._serial(gpu, address)
        yield "UUID", self._uuid(gpu, address)
        yield "part number", gpu.part_number
        yield "VBIOS", value_or(gpu.vbios, self._from_driver(address, "Video BIOS", gpu.vbios))
        if known := self._recalled.get(address):
            when = iso_time(known.last_seen)
            yield "not answering", f"these are the agent's last readings, of {when} or soon after"
        for label, corrected, uncorrected in (
            ("ECC since load", gpu.ecc_corrected, gpu.ecc_uncorrected),
            ("ECC lifetime", gpu.ecc_corrected_lifetime, gpu.ecc_uncorrected_lifetime),
        ):
            yield label, joined([("corrected ", corrected), ("uncorrected ", uncorrected)])
        rows = {
            "correctable ": gpu.rows_remapped_correctable,
            "uncorrectable ": gpu.rows_remapped_uncorrectable,
            "pending ": gpu.remap_pending,
            "failed ": gpu.remap_failed,
        }
        pages = {
            "single-bit ": gpu.pages_retired_single_bit,
            "double-bit ": gpu.pages_retired_double_bit,
            "pending ": gpu.retirement_pending,
        }
        yield "remapped rows", joined(rows.items())
        if isinstance(joined(rows.items()), Missing):  # A GPU has one kind of repair or the other.
            yield "retired pages", joined(pages.items())
        wear = self._wear.get(str(self._uuid(gpu, address)))
        for number, rise in enumerate(wear.rises if wear else ()):
            when = f"between {iso_time(rise.since)} and {iso_time(rise.until)}"
            yield "" if number else "in 30 days", f"{rise.what} +{rise.by:,}, {when}"
        yield "Xids this boot", self._xids(address)

    def _logged(self, address: str) -> list[Event]:
        return [e for e in self._events if e.pci and card_of(e.pci) == card_of(address)]

    def _xids(self, address: str) -> object:
        if isinstance(self._snapshot.log, Missing):
            return self._snapshot.log
        bursts = [event for event in self._logged(address) if event.kind is Kind.XID]
        words = [
            f"{event.code}"
            + f" x{event.count}" * (event.count > 1)
            + ("" if event.first.time is None else f" at {iso_time(event.first.time)}")
            for event in bursts[:_MOST_XIDS]
        ]
        return "; ".join(words + ["more in kernel.log"] * (len(bursts) > _MOST_XIDS)) or "none"

    def _serial(self, gpu: Gpu, address: str) -> object:
        logged = [event.serial for event in self._logged(address) if event.serial]
        return value_or(gpu.serial, logged[-1] if logged else gpu.serial)

    def _uuid(self, gpu: Gpu, address: str) -> object:
        logged = [event.uuid for event in self._logged(address) if event.uuid]
        remembered = self._from_driver(address, "GPU UUID", logged[-1] if logged else gpu.uuid)
        return value_or(gpu.uuid, remembered)

    def _from_driver(self, address: str, label: str, otherwise: object) -> object:
        content = self._files.get(f"{DRIVER_GPUS}/{address}/information")
        text = content.decode(errors="replace") if isinstance(content, bytes) else ""
        # The driver writes question marks for what it could not learn.
        match = re.search(rf"^{label}:[ \t]+(?!Unknown)([^?\s][^?\n]*)$", text, re.M)
        return match[1].strip() if match else otherwise

    def _slot(self, address: str) -> object:
        device = self._pci.get(address) or self._seats.get(address)
        return device.slot if device else UNTOLD

    def _vpd(self, address: str, keyword: str) -> object:
        vpd = self._vpds.get(address)
        return vpd.fields.get(keyword, UNTOLD) if vpd else UNTOLD

    def gpu_rows(self) -> Iterator[tuple[object, ...]]:
        for address, gpu in self._gpus.items():
            index = UNTOLD if gpu.index is None else gpu.index
            identity = self._serial(gpu, address), self._uuid(gpu, address)
            yield index, gpu.pci, self._slot(address), gpu.module_id, *identity

    def nic_rows(self) -> Iterator[tuple[object, ...]]:
        for nic in value_or(self._snapshot.nics, ()):
            address = value_or(nic.pci, "")
            numbers = self._vpd(address, "PN"), self._vpd(address, "SN")
            yield nic.name, nic.pci, self._slot(address), *numbers, nic.firmware
