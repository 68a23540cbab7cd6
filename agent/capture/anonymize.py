"""Replaces what identifies a node or its users, alike in every part of a capture."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache

from msgspec.structs import replace

from nodevet.agent.capture.gather import Capture
from nodevet.agent.capture.pseudonyms import Pseudonyms
from nodevet.agent.capture.recording import Files
from nodevet.agent.capture.strings import rewrite, strings_in
from nodevet.agent.capture.vpd import Vpd, format_vpd, parse_vpd
from nodevet.agent.store.export import SavedHistory
from nodevet.evidence.kernel_lines import recognise
from nodevet.model.findings import Finding
from nodevet.model.reading import value_or
from nodevet.model.snapshot import Snapshot

# Of a model field or a file, by its name. A new field that is named alike is covered.
_KIND_BY_NAME = {
    "host": re.compile(r"hostname$|Finding\.host$"),
    "user": re.compile(r"\buser$|acknowledged_by$"),
    "pod": re.compile(r"\bpod$"),
    "serial": re.compile(r"(?:serial|asset_tag)$"),
    "guid": re.compile(r"guid$"),
    "path": re.compile(r"^Mount\.(?:mount|device)$|^Gds\.config_path$|^CuFile\.denied$"),
}
_VERSION = re.compile(r"(?:version|firmware|firmware_rev|fw_ver|bios|kernel|osrelease)$")
_HARDWARE_WORDS = re.compile(
    r"\.(?:driver|modules|vendor|product|model|architecture|area|complete|rules|kind|needs)$"
    r"|^\w+\.source$|^Series\.(?:metric|part)$|^Finding\.rule$|^Incident\.cleared_by$"
    r"|^(?:Gpu|KnownGpu|Nic|PciDevice|NvmeController|MemoryController)\.name$"
)
# The names of other folders, exports and volumes tell of users and their projects.
_PLAIN_PATH = re.compile(
    r"/(?:var(?:/log|/tmp|/spool)?|tmp|home|raid|data|scratch|mnt|etc/cufile\.json)?"
    r"|/dev/[a-z]+[0-9np-]*|\w+"
)
_PLAIN_WORDS = "gpu node root host user nvidia localhost none linux fail warn info"
_LABELLED = {
    "serial": re.compile(
        r"serial(?: number| no\.?)?(?: is|\s*[:=]) *([0-9a-z][0-9a-z_-]{3,})", re.I
    ),
    "host": re.compile(r"^([a-z][\w.-]*):/", re.I),  # The server of a network filesystem.
    "user": re.compile(r"(?:/home/|\buser=)([a-z_][\w.-]*)", re.I),
}
_SERIAL_IN_DETAIL = re.compile(r"\bserial ([^\s,]+)")
_TYPED_BY_PEOPLE = ("Incident.note", "Mark.detail")
_PUBLIC_VPD = ("PN", "EC", "MN", "V0", "V2", "VA")  # The others may hold the serial, or worse.
_CONFIG_HEADER_BYTES = 64  # The capabilities after it include a serial number.
_SHORTEST_SERIAL = 5


def anonymize(capture: Capture) -> Capture:
    snapshot = _without_identifying_globs(capture.snapshot, capture.past)
    texts = strings_in((snapshot, capture.log, capture.past)) + list(_texts(capture.files))
    for incident in capture.past.record.incidents if capture.past else ():
        texts += (("serial", serial) for serial in _serials_in(incident.finding))
    scrubber = _Scrubber(list(dict.fromkeys(texts)))
    edit = cache(scrubber.field)
    files: Files = {}
    for path, entry in capture.files.items():
        if isinstance(entry, bytes):
            entry = scrubber.file(path, entry)
            if entry is None:
                continue
        files[scrubber.path(path)] = scrubber.path(entry) if isinstance(entry, str) else entry
    snapshot, log, past, wear = rewrite((snapshot, capture.log, capture.past, capture.wear), edit)
    unread = capture.unread_past and "its database could not be read"  # The path may name a user.
    return Capture(snapshot, log, files, past, unread, anonymized=True, wear=wear)


def _serials_in(finding: Finding) -> Iterator[str]:
    """An old finding may be all that still names a part that has been replaced."""
    for each in (finding, *finding.related):
        yield from _SERIAL_IN_DETAIL.findall(each.subject.detail)
        for evidence in each.evidence:
            if evidence.what.endswith("serial"):
                both = f"{evidence.seen} {evidence.expected or ''}"
                yield from re.findall(r"[\w-]*[0-9][\w-]*", both)


def _without_identifying_globs(snapshot: Snapshot, past: SavedHistory | None) -> Snapshot:
    """A config that ignores GPU-51b* would give part of a UUID away, and then match nothing."""
    settings = snapshot.settings or {}
    ignore = settings.get("ignore", {})
    gpus = value_or(snapshot.gpus, ())
    identities: list[object] = [name for gpu in gpus for name in (gpu.uuid, gpu.serial)]
    identities += [n for gpu in (past.record.gpus if past else ()) for n in (gpu.uuid, gpu.serial)]
    names = list(dict.fromkeys(name for name in identities if isinstance(name, str)))
    others = [text for field, text in strings_in(snapshot) if field.endswith((".pci", ".name"))]
    others += [gpu.label for gpu in gpus]
    devices = []
    for pattern in ignore.get("devices", ()):
        matched = _matching(pattern, names)
        identifies = matched or re.match(r"GPU-|[0-9]{6}", pattern, re.I)
        devices += [*matched, *_matching(pattern, others)] if identifies else [pattern]
    return replace(snapshot, settings=settings | {"ignore": ignore | {"devices": devices}})


def _matching(pattern: str, names: list[str]) -> list[str]:
    glob = pattern.replace(" ", "").lower()
    return [name for name in names if fnmatchcase(name.replace(" ", "").lower(), glob)]


def _texts(files: Files) -> Iterator[tuple[str, str]]:
    for path, entry in files.items():
        if not isinstance(entry, bytes):
            continue
        if not path.endswith("/vpd"):
            yield os.path.basename(path), (_as_text(entry) or "").strip()
        elif vpd := parse_vpd(entry):
            yield "serial", vpd.fields.get("SN", "")


def _as_text(content: bytes) -> str | None:
    text = content.decode(errors="replace").rstrip("\0")
    return None if re.search("[\0-\x08\ufffd]", text) else text


def _kind_of(field: str) -> str | None:
    return next((kind for kind, name in _KIND_BY_NAME.items() if name.search(field)), None)


class _Scrubber:
    """Learns the identifiers from the fields that hold them, then finds them in all other text."""

    def __init__(self, texts: list[tuple[str, str]]) -> None:
        self._pseudonyms = Pseudonyms()
        self._known: dict[str, str] = {}
        hardware = " ".join(text for field, text in texts if _HARDWARE_WORDS.search(field))
        self._plain = f"{_PLAIN_WORDS} {hardware}"
        self._events = [text for field, text in texts if field == "Event.text"]
        for field, text in texts:
            if text and (kind := _kind_of(field)):
                self._learn(kind, text)
            for kind, label in _LABELLED.items():
                for found in label.findall(text):
                    self._learn(kind, found)
        spellings = sorted(self._known, key=len, reverse=True)
        self._any_known = re.compile("|".join(map(_wherever, spellings)) or "(?!)", re.I | re.A)

    def _stand_in(self, kind: str, real: str) -> str:
        if kind == "serial":  # A run of zeros stands for no serial.
            return self._pseudonyms.serial(real) if len(set(real)) > 1 else real
        if kind == "path":
            return real if _PLAIN_PATH.fullmatch(real) else self._path_like(real)
        if kind == "guid":
            return self._pseudonyms.digits(real.removeprefix("0x"))
        return self._pseudonyms.name(kind, real.partition(".")[0] if kind == "host" else real)

    def _path_like(self, real: str) -> str:
        """It keeps what the rules go by: a Lustre network's kind, and that a pod owns a volume."""
        name = self._pseudonyms.name("path", real)
        if not real.startswith("/"):
            return f"{name}{''.join(re.findall('@[a-z]+', real.rpartition(':/')[0]))}:/export"
        kept = re.match("/(?:dev|var|tmp|usr|etc)(?=/)", real)
        return f"{kept[0] if kept else ''}{'/kubelet' * ('/kubelet/' in real)}/{name}"

    def _learn(self, kind: str, real: str) -> None:
        stand_in = self._stand_in(kind, real)
        if kind == "guid":
            plain = real.removeprefix("0x").replace(":", "")
            if len(plain) == 16 and plain.strip("0"):
                self._known[plain.lower()] = stand_in.replace(":", "")
        elif kind == "path":
            if stand_in != real:
                self._known[real.lower()] = stand_in
        elif kind == "serial":
            # Firmware fills an unused field with words, which other text has too.
            if len(real) >= _SHORTEST_SERIAL and real.lower() != "unknown":
                self._known[real.lower()] = stand_in
        else:
            short, _, domain = real.partition(".") if kind == "host" else (real, "", "")
            # The device mapper doubles the hyphens of a volume group that is named for the host.
            spellings = {short: stand_in, real: stand_in, short.replace("-", "--"): stand_in}
            spellings |= {domain: "example.invalid"} if "." in domain else {}
            self._known |= {s.lower(): new for s, new in spellings.items() if self._is_telling(s)}

    def _is_telling(self, name: str) -> bool:
        """A user named nvidia tells nothing, and replacing that word would change the findings."""
        word = re.compile(_wherever(name), re.I)
        if word.search(self._plain) or re.fullmatch("[0-9a-f]{0,4}|[0-9.]+|..?", name, re.I):
            return False
        lines = (line for line in self._events if word.search(line))
        return all(recognise(word.sub("name", line)) == recognise(line) for line in lines)

    def text(self, text: str) -> str:
        # Shapes first: a short serial or name could otherwise break up a UUID, and hide the rest.
        return self._known_in(self._pseudonyms.in_text(text))

    def _known_in(self, text: str) -> str:
        return self._any_known.sub(lambda match: self._known.get(match[0].lower(), "name"), text)

    def path(self, path: str) -> str:
        """The kernel's names hold no host or user, but a virtual machine's can hold UUIDs."""
        return self._pseudonyms.in_text(path)

    def field(self, field: str, text: str) -> str:
        if field in _TYPED_BY_PEOPLE:
            return ""
        if text and (kind := _kind_of(field)):
            return self._stand_in(kind, text)
        return self._known_in(text) if _VERSION.search(field) else self.text(text)

    def file(self, path: str, content: bytes) -> bytes | None:
        """None for a file whose content we cannot vouch for."""
        name = os.path.basename(path)
        if name == "config":
            return content[:_CONFIG_HEADER_BYTES]
        if name == "vpd":
            return format_vpd(self._vpd(vpd)) if (vpd := parse_vpd(content)) else None
        if (text := _as_text(content)) is None:
            return None
        if path == "proc/driver/nvidia/version":  # A locally built module names its builder.
            text = re.sub(r"\(\S{1,256}@\S{1,256}\)", "(builder)", text)
        elif path == "proc/modules":  # Root sees where in the kernel each one lies.
            text = re.sub(r"\b0x[0-9a-f]+", "0x0", text)
        body = text.strip()
        return text.replace(body, self.field(name, body), 1).encode()

    def _vpd(self, vpd: Vpd) -> Vpd:
        fields = {key: self.text(text) for key, text in vpd.fields.items() if key in _PUBLIC_VPD}
        if serial := vpd.fields.get("SN"):
            fields["SN"] = self._pseudonyms.serial(serial)
        return Vpd(self.text(vpd.name), fields)


def _wherever(name: str) -> str:
    """A long name with digits is itself anywhere. Others may be part of an innocent word."""
    if len(name) >= 8 and re.search("[0-9]", name):
        return re.escape(name)
    return rf"(?<![0-9a-z]){re.escape(name)}(?![0-9a-z])"
