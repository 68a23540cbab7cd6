"""The page that is pasted into a vendor's ticket."""

import re
from collections.abc import Iterable, Iterator

from nodevet import __version__
from nodevet.agent.capture.gather import DRIVER_GPUS, Capture
from nodevet.agent.capture.summary_past import past_tables, remembered_at
from nodevet.agent.capture.vpd import parse_vpd
from nodevet.evidence.merge_readings import merge_all
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Action, Finding, Report, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.pci import Role, card_of
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.model.record import Record
from nodevet.report.as_json import iso_time
from nodevet.report.as_text import write_report
from nodevet.report.page import Page

_MOST_XIDS = 8
_LABEL_WIDTH = 16
Facts = Iterable[tuple[str, object]]


def summarise(capture: Capture, report: Report) -> str:
    page = Page()
    _write_node(page, capture)
    page.gap()
    write_report(page, report)
    blamed: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.subject.pci and finding.severity is not Severity.INFO:
            blamed.setdefault(finding.subject.pci, []).append(finding)
    parts = _Parts(capture, blamed)
    for address, findings in blamed.items():
        page.gap()
        page.line(findings[0].subject.device, "Part at fault: ")
        _write_facts(page, [*parts.facts(address), *map(_criterion, findings)])
    _write_table(page, "GPUs", ("GPU", "PCI", "slot", "module", "serial", "UUID"), parts.gpu_rows())
    headings = ("adapter", "PCI", "slot", "part number", "serial", "firmware")
    _write_table(page, "Adapters", headings, parts.nic_rows())
    if capture.past:
        for title, columns, rows in past_tables(capture.past.record, capture.snapshot):
            _write_table(page, title, columns, rows)
    elif capture.unread_past:
        page.gap()
        page.line(f"The agent's history is left out: {capture.unread_past}")
    page.gap()
    page.line(
        "The vendor will also want the output of nvidia-bug-report.sh. Run it as root before any "
        "reset or reboot, with --safe-mode if it hangs."
        + " It is not anonymized."
        * capture.anonymized
    )
    return f"{page}\n"


def _write_node(page: Page, capture: Capture) -> None:
    snapshot, host = capture.snapshot, capture.snapshot.host
    page.line(f"nodevet {__version__} capture, {iso_time(snapshot.time or 0)}")
    if capture.anonymized:
        page.line("Anonymized: names, serials, UUIDs and addresses are stand-ins.")
    driver = value_or(snapshot.driver.version, host.nvidia_module_version)
    facts = {
        "host": snapshot.hostname or UNTOLD,
        "system": _joined([("", host.vendor), ("", host.product), ("BIOS ", host.bios)]),
        "system serial": host.serial,
        "kernel": host.kernel,
        "NVIDIA driver": driver,
    }
    _write_facts(page, facts.items())


def _criterion(finding: Finding) -> tuple[str, str]:
    label = "RMA criterion" if finding.action is Action.REPLACE_GPU else "finding"
    return label, f"{finding.summary} ({finding.rule})"


def _write_facts(page: Page, facts: Facts) -> None:
    for label, fact in facts:
        if isinstance(fact, Missing):
            if fact.why is Why.UNSUPPORTED:
                continue
            fact = "unknown" + (
                f"; {fact.remedy}" if fact.why is Why.DENIED and fact.remedy else ""
            )
        page.line(str(fact), f"  {label:{_LABEL_WIDTH}}")


def _joined(facts: Iterable[tuple[str, object]]) -> object:
    """The facts that are known, or else the reason that the first is not."""
    facts = list(facts)
    words = [f"{label}{_word(fact)}" for label, fact in facts if not isinstance(fact, Missing)]
    return ", ".join(words) or facts[0][1]


def _word(fact: object) -> object:
    return ("yes" if fact else "no") if isinstance(fact, bool) else fact


def _write_table(
    page: Page, title: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]
) -> None:
    cells = [["-" if isinstance(cell, Missing) else str(cell) for cell in row] for row in rows]
    if not cells:
        return
    columns = [c for c in zip(headings, *cells, strict=True) if set(c[1:]) != {"-"}]
    widths = [max(map(len, column)) for column in columns]
    page.gap()
    page.line(f"{title}:")
    for row in zip(*columns, strict=True):
        page.unwrapped("  ".join(map(str.ljust, row, widths)).rstrip(), "  ")


class _Parts:
    """What is known of the part at each address, from whichever source still has it."""

    def __init__(self, capture: Capture, blamed: Iterable[str]) -> None:
        self._snapshot, self._files = capture.snapshot, capture.files
        self._pci = {device.address: device for device in value_or(self._snapshot.pci, ())}
        self._gpus = {value_or(g.pci, g.label): g for g in value_or(self._snapshot.gpus, ())}
        log = self._snapshot.log
        self._events = () if isinstance(log, Missing) else log.events
        unlisted = [a for a, device in self._pci.items() if device.role is Role.GPU]
        unlisted += [e.pci for e in self._events if e.pci and e.kind is Kind.XID]
        for address in unlisted:
            self._gpus.setdefault(address, Gpu(pci=address))
        if capture.past:
            self._recall(capture.past.record, blamed)

    def _recall(self, past: Record, blamed: Iterable[str]) -> None:
        """The agent knew a lost GPU's identity while it still answered."""
        for address in dict.fromkeys([*self._gpus, *blamed]):
            gpu = self._gpus.get(address, Gpu(pci=address))
            if known := remembered_at(past, address, self._snapshot, self._uuid(gpu, address)):
                self._gpus[address] = merge_all([gpu, known])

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
        for label, corrected, uncorrected in (
            ("ECC since load", gpu.ecc_corrected, gpu.ecc_uncorrected),
            ("ECC lifetime", gpu.ecc_corrected_lifetime, gpu.ecc_uncorrected_lifetime),
        ):
            yield label, _joined([("corrected ", corrected), ("uncorrected ", uncorrected)])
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
        yield "remapped rows", _joined(rows.items())
        yield "retired pages", _joined(pages.items())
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
        return self._pci[address].slot if address in self._pci else UNTOLD

    def _vpd(self, address: str, keyword: str) -> object:
        for path, content in self._files.items():
            if path.endswith(f"/{address}/vpd") and isinstance(content, bytes):
                return vpd.fields.get(keyword, UNTOLD) if (vpd := parse_vpd(content)) else UNTOLD
        return UNTOLD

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
