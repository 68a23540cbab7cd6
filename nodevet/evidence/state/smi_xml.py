"""nvidia-smi -q -x. The parser never sees the prologue, so no DTD or entity can take effect."""

import re
from collections.abc import Iterator, Sequence
from xml.parsers import expat

from nodevet.evidence.pieces import Line, Piece, Text
from nodevet.evidence.state import smi_values as values
from nodevet.evidence.state.blocks import Cell
from nodevet.evidence.state.smi_keys import KEYS, REASONS
from nodevet.evidence.state.smi_listing import Listing
from nodevet.evidence.state.smi_sheet import Sheet
from nodevet.model.snapshot import Input, Snapshot

MAX_DEPTH = 16  # nvidia-smi nests 8 deep.

_FORM = "nvidia-smi -q -x"
_ROOT = "nvidia_smi_log"
_START = re.compile(rf"<{_ROOT}\b|<gpu id=")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)")
_PROCESS_NAME = re.compile(r"(?<=<process_name>).{1,4096}?(?=</process_name>)")
_VERSIONS = {
    "driver_version": "version",
    "kmd_version": "version",
    "cuda_version": "cuda_version",
    "cuda_umd_version": "cuda_version",
}
_POWER = {
    "power_draw": "power.draw",
    "average_power_draw": "power.draw.average",
    "instant_power_draw": "power.draw.instant",
    "power_limit": "power.limit",
    "current_power_limit": "enforced.power.limit",
    "enforced_power_limit": "enforced.power.limit",
    "default_power_limit": "power.default_limit",
}
_LINK = "pci/pci_gpu_link_info"
_PATHS = {
    "product_name": "name",
    "product_architecture": "architecture",
    "persistence_mode": "persistence_mode",
    "mig_mode/current_mig": "mig.mode.current",
    "serial": "serial",
    "uuid": "uuid",
    "minor_number": "minor_number",
    "vbios_version": "vbios_version",
    "board_part_number": "part_number",
    "gpu_module_id": "module_id",
    "platforminfo/module_id": "module_id",
    "gpu_recovery_action": "gpu_recovery_action",
    "gpu_reset_status/reset_required": "reset_status.reset_required",
    "gpu_reset_status/drain_and_reset_recommended": "reset_status.drain_and_reset_recommended",
    "pci/pci_device_id": "pci.device_id",
    "pci/replay_counter": "pcie.replays",
    f"{_LINK}/pcie_gen/max_link_gen": "pcie.link.gen.max",
    f"{_LINK}/pcie_gen/max_device_link_gen": "pcie.link.gen.gpumax",
    f"{_LINK}/pcie_gen/current_link_gen": "pcie.link.gen.current",
    f"{_LINK}/link_widths/max_link_width": "pcie.link.width.max",
    f"{_LINK}/link_widths/current_link_width": "pcie.link.width.current",
    "fan_speed": "fan.speed",
    "performance_state": "pstate",
    "fb_memory_usage/total": "memory.total",
    "fb_memory_usage/used": "memory.used",
    "bar1_memory_usage/total": "bar1.total",
    "utilization/gpu_util": "utilization.gpu",
    "ecc_mode/current_ecc": "ecc.mode.current",
    "ecc_mode/pending_ecc": "ecc.mode.pending",
    "ecc_errors/aggregate/sram_threshold_exceeded": "ecc.sram_threshold_exceeded",
    "ecc_errors/channel_repair_pending": "ecc.channel_repair_pending",
    "ecc_errors/tpc_repair_pending": "ecc.tpc_repair_pending",
    "ecc_errors/unrepairable_memory": "ecc.unrepairable_memory",
    "retired_pages/multiple_single_bit_retirement/retired_count": "retired_pages.sbe",
    "retired_pages/double_bit_retirement/retired_count": "retired_pages.dbe",
    "retired_pages/pending_blacklist": "retired_pages.pending",
    "retired_pages/pending_retirement": "retired_pages.pending",
    "remapped_rows/remapped_row_corr": "remapped_rows.correctable",
    "remapped_rows/remapped_row_unc": "remapped_rows.uncorrectable",
    "remapped_rows/remapped_row_pending": "remapped_rows.pending",
    "remapped_rows/remapped_row_failure": "remapped_rows.failure",
    "temperature/gpu_temp": "temperature.gpu",
    "temperature/gpu_temp_tlimit": "temperature.gpu.tlimit",
    "temperature/gpu_temp_slow_tlimit_threshold": "temperature.slowdown_tlimit",
    "temperature/gpu_temp_max_threshold": "temperature.shutdown",
    "temperature/gpu_temp_slow_threshold": "temperature.slowdown",
    "temperature/gpu_temp_max_gpu_threshold": "temperature.max_operating",
    "temperature/memory_temp": "temperature.memory",
    "temperature/gpu_temp_max_mem_threshold": "temperature.memory_max",
    "clocks/sm_clock": "clocks.current.sm",
    "clocks/mem_clock": "clocks.current.memory",
    "max_clocks/sm_clock": "clocks.max.sm",
    **{key.replace(".", "/"): key for key in KEYS if key.startswith("fabric.")},
    **{
        f"clocks_{word}_reasons/clocks_{word}_reason_{key.partition('.')[2]}": key
        for word in ("event", "throttle")
        for key in KEYS
        if key.startswith(REASONS)
    },
    **{
        f"ecc_errors/{period}/{tag}": f"ecc.errors.{kind}.{period}.{part}"
        for period in ("volatile", "aggregate")
        for tag, kind, part in (
            ("single_bit/total", "corrected", "total"),
            ("double_bit/total", "uncorrected", "total"),
            ("single_bit/device_memory", "corrected", "device_memory"),
            ("double_bit/device_memory", "uncorrected", "device_memory"),
            ("sram_correctable", "corrected", "sram"),
            ("sram_uncorrectable", "uncorrected", "sram"),
            ("sram_uncorrectable_parity", "uncorrected", "sram.parity"),
            ("sram_uncorrectable_secded", "uncorrected", "sram.secded"),
            ("dram_correctable", "corrected", "dram"),
            ("dram_uncorrectable", "uncorrected", "dram"),
        )
    },
}
_SECTIONS = {
    "remapped_rows": "remapped_rows.",
    "retired_pages": "retired_pages.",
    "ecc_errors": "ecc.errors.",
    "clocks_event_reasons": REASONS,
    "clocks_throttle_reasons": REASONS,
    "fabric": "fabric.",
}
_IN_PROCESS = {
    "processes/process_info/pid": "pid",
    "processes/process_info/process_name": "name",
    "processes/process_info/used_memory": "memory",
}


class _TooDeepError(Exception):
    pass


class _Document:
    """A value counts only once its closing tag has been seen."""

    def __init__(self, name: str, first: Line) -> None:
        start = Cell("", name, first.number)
        self.listing = Listing(start, start)
        self.path: list[str] = []
        self.ended = False
        self._numbers: list[int] = []  # The file's number for each line that the parser has had.
        self._text: list[str] = []
        self._parser = expat.ParserCreate("utf-8")
        self._parser.StartElementHandler = self._open
        self._parser.EndElementHandler = self._close
        self._parser.CharacterDataHandler = self._text.append

    def feed(self, number: int, text: str) -> None:
        self._numbers.append(number)
        # nvidia-smi does not escape the names of processes.
        text = _PROCESS_NAME.sub(lambda name: name[0].replace("<", "&lt;"), text)
        text = _BARE_AMPERSAND.sub("&amp;", " ".join(text.split()))
        self._parser.Parse(text.encode(errors="replace") + b"\n")

    def _here(self, text: str) -> Cell:
        number = self._numbers[min(self._parser.CurrentLineNumber, len(self._numbers)) - 1]
        self.listing.last = Cell(text, self.listing.first.file, number)
        return self.listing.last

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        self.path.append(tag.rpartition(":")[2].lower())
        self._text.clear()
        if len(self.path) > MAX_DEPTH:
            raise _TooDeepError
        if self.path[1:] == ["gpu"]:
            cell = self._here(attributes.get("id", "").strip())
            self.listing.sheets.append(Sheet(cell, {"pci.bus_id": cell}))
        elif self.path[1:] == ["gpu", "processes", "process_info"]:
            self.listing.sheets[-1].processes.append({})

    def _close(self, _: str) -> None:
        cell = self._here(" ".join("".join(self._text).split()))
        self._text.clear()
        path = "/".join(self.path[1:])
        if path.startswith("gpu/"):
            _file(self.listing.sheets[-1], path.removeprefix("gpu/"), cell)
        elif path in _VERSIONS:
            self.listing.versions[_VERSIONS[path]] = cell
        elif path == "attached_gpus":
            self.listing.attached = values.whole()(cell)
        self.path.pop()
        self.ended = not self.path


def _file(sheet: Sheet, path: str, cell: Cell) -> None:
    if path in _SECTIONS:
        sheet.put_section(_SECTIONS[path], cell)
    elif path in _IN_PROCESS:
        sheet.processes[-1][_IN_PROCESS[path]] = cell
    elif path.startswith(("power_readings/", "gpu_power_readings/")):
        sheet.put(_POWER.get(path.rpartition("/")[2]), cell)  # Newer drivers group the limits.
    elif path == "processes":
        sheet.processes_end = cell if values.absence(cell.text) is None else None
    else:
        sheet.put(_PATHS.get(path), cell)


def read(text: Text) -> Iterator[Piece]:
    at = 0
    while at < len(text.lines):
        if start := _START.search(text.lines[at].text):
            found, at = _document(text.name, text.lines, at, start)
            yield found
        else:
            at += 1


def _document(
    name: str, lines: Sequence[Line], first: int, start: re.Match[str]
) -> tuple[Piece, int]:
    """The document that starts at this line, and where to look for the next."""
    document = _Document(name, lines[first])
    rootless = _ROOT not in start[0]
    opening = (f"<{_ROOT}>" if rootless else "") + start.string[start.start() :]
    problem, at = "the XML ends before its closing tag", first
    try:
        while at < len(lines) and not document.ended:
            if at > first and (f"<{_ROOT}" in lines[at].text or "<?xml" in lines[at].text):
                break
            at += 1
            document.feed(lines[at - 1].number, opening if at == first + 1 else lines[at - 1].text)
    except expat.ExpatError as error:
        problem = (
            f"the XML breaks off at line {lines[at - 1].number}: {expat.ErrorString(error.code)}"
        )
    except _TooDeepError:
        reason = f"its XML nests more than {MAX_DEPTH} deep"
        return Piece(Input(name=name, format=None, incomplete=reason), Snapshot()), len(lines)
    if not document.ended and not (rootless and len(document.path) == 1):
        document.listing.incomplete = problem
    return document.listing.piece(_FORM), at
