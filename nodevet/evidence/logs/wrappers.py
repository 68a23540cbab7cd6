"""Takes off what dmesg, syslog, journalctl, grep and their kin put in front of a message."""

import re
from enum import Enum
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from nodevet.evidence.kmsg import parse_record


class Writer(str, Enum):
    KERNEL = "kernel log"
    FABRIC_MANAGER = "fabric manager log"
    PROGRAM = "program"  # It may be quoting the kernel.
    USER = "user"  # Someone's command, or a line that a program put in the kernel's buffer.
    UNKNOWN = "unknown"


class Entry(Struct, frozen=True, gc=False):
    text: str
    writer: Writer
    stamp: str = ""
    uptime_s: float | None = None
    host: str | None = None  # Empty where the line says localhost.
    file: str = ""  # The file that grep says it came from.
    boot_id: str | None = None


_LOG_NAME = (
    r"(?:[\w.-]*[._-])?(?:log|logs|txt|out|syslog|messages|dmesg|kmsg|journal)(?:[._-][\w.-]*?)?"
)
_IS_LOG_NAME = re.compile(
    r".*\.(?:log|txt|out|gz)\b.*|(?:syslog|messages|dmesg|kmsg|journal|logs?)[\d.-]*", re.I
)
_GREP = re.compile(
    rf"((?:[\w.~@+-]*/)+[\w.@+-]+?|{_LOG_NAME})"
    r"(?::(?:\d+:)? ?|-(?:\d+-)?(?=\[|[^\W\d]{3} [ \d]\d |\d{4}-\d\d-\d\dT))"
)
_LINE_NUMBER = re.compile(r"\d{1,9}(?:[:-] ?|\s+|(?=\[))")
_LEVEL = re.compile(r"<(\d{1,3})>(?:1 )?|([a-z]{3,8}\d?) *:[a-z]{3,6} *: ")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_MONTH = r"(?:[^\W\d][^\s\d:./\[\]-]{1,8}\.?|\d\d? ?[月월])"
_ISO = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{{3,4}}(?= \S+ \S+: ))?"
_SYSLOG_STAMP = rf"{_MONTH} +\d\d? (?:\d{{4}} )?{_CLOCK}|(?:\S{{2,4}} )?{_ISO}|\d{{10}}\.\d{{6}}"
_UPTIME = r"\[ *(\d{1,9}\.\d{6})\d? *(?:<[ \d.]{8,20}>)?\](?:\[ *[TC]\d+\])? ?"
_HOST = r"[A-Za-z0-9][\w.-]{0,252}"
_TAG = r"([\w./@()-]{1,80})(?:\[\d+\])?:(?: |$)"
_SYSLOG = re.compile(
    rf"({_SYSLOG_STAMP}) +(?:({_HOST}) +)??(?:[a-z]+\d?\.[a-z]+ )?"
    rf"(?:{_TAG}|(kernel) - - - )(?:{_UPTIME})?"
)
# The forms that storms come in, which these read in a third of the time.
_PLAIN_DMESG = re.compile(r"\[ *([0-9]{1,9}\.[0-9]{6})\] (?=NVRM: )")
_PLAIN_SYSLOG = re.compile(
    rf"([A-Z][a-z][a-z] [ 0-9][0-9] [0-9:]{{8}}|[0-9-]{{10}}T[0-9:.+-]{{8,22}}) ({_HOST}) kernel: "
    rf"(?:{_UPTIME})?"
)
_STAMP = re.compile(rf"({_SYSLOG_STAMP}) +(?:{_UPTIME})?")
_DMESG_ISO = re.compile(r".{19},\d{6}[+-]")
_DMESG = re.compile(
    rf"(?:{_UPTIME}|\[((?:\S{{1,9}} +)?{_MONTH} +\d\d? {_CLOCK} \d{{4}}|{_ISO}"
    rf"|{_MONTH} ?\d\d? \d\d:\d\d)"
    rf"(?: <[ \d.]{{8,20}}>)?\] ?|\[ *\+\d+\.\d{{6}}\] ?)(?:(?:({_HOST}) )?kernel: )?"
)
_TALOS = re.compile(rf" *([a-z]{{3,8}}\d?): +[a-z]{{3,7}}: \[({_ISO})\]: ")
_MANAGER = re.compile(rf"\[(\w{{3}} \d\d \d{{4}} {_CLOCK})\] \[[A-Z]+\] \[tid \d+\] ")
_WEB_SERVER = re.compile(r"\[(?:\w*:)?(?:error|warn|notice|info|crit|debug)\] ")
_BARE = re.compile(rf"(?:({_HOST}) )?kernel: (?:{_UPTIME})?")
_BARE_DRIVER = re.compile(r"NVRM: |nvidia-(?:nvswitch\d+|uvm|modeset|nvlink): |mlx5_core[ :]")
_EMBEDDED = re.compile(rf"(?<![\w.:-])(?:{_SYSLOG_STAMP}) +(?:{_HOST} +)?kernel: |\[")
_ANSIBLE = re.compile(rf"(?:ok|changed|failed|fatal): \[({_HOST})\]")
_COMMAND = re.compile(r"(?:^|[ |(/])(?:[ezf]?grep|rg|awk|sed|echo|printf|logger) ")
# With no wrapper to vouch for it, a line has to be worded as the kernel words it.
_KERNEL_WORDING = re.compile(
    r"NVRM: |SXid \(|detected NVSwitch |mlx5_core[: ]|[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d: "
    r"|\[Hardware Error\]: |EDAC (?:\w+ )?MC\d+: |nvme nvme\d+: "
)
_KERNEL = Writer.KERNEL  # Saves a look-up for each line.
_PEOPLE = frozenset({"root", "logger", "sudo", "su", "sshd", "bash", "-bash", "sh", "audit"})
_KERNEL_TAGS = frozenset({"kernel", "kern", "vmunix", "NVRM", "mce"})


def unwrap(line: str) -> Entry:
    """A line in no wrapper that we know is its own message."""
    if line[:1] == "[":
        if match := _PLAIN_DMESG.match(line):
            return Entry(line[match.end() :], _KERNEL, "", float(match[1]))
    elif line.startswith("NVRM: "):
        return Entry(line, _KERNEL)
    elif match := _PLAIN_SYSLOG.match(line):
        stamp, host, uptime = match.groups()
        seconds = float(uptime) if uptime else None
        return Entry(line[match.end() :], _KERNEL, stamp, seconds, hostname(host))
    if entry := _unwrap(line):
        return entry
    file, line, entry = _past_prefixes(line)
    return replace(entry or _embedded(line), file=file)


def _past_prefixes(line: str) -> tuple[str, str, Entry | None]:
    """The file that grep names, the rest of the line, and that as a log line if it is one."""
    line = line.strip()
    if line.startswith("|"):
        line = line.strip("| ")
    file = ""
    if grep := _GREP.match(line, 0, 400):
        file, line = grep[1], line[grep.end() :].lstrip()
    entry = _unwrap(line)
    if entry is None and (number := _LINE_NUMBER.match(line)):
        entry = _unwrap(line[number.end() :].lstrip())
    return file, line, entry


def is_log_line(line: str) -> bool:
    line = line.lstrip()
    if line.startswith(('{"', '"MESSAGE"', "MESSAGE=")):
        return "MESSAGE" in line
    entry = _unwrap(line) or _past_prefixes(line)[2]
    return entry is not None and entry.writer is not Writer.UNKNOWN


def is_worded_as_a_log(text: str) -> bool:
    return bool(_KERNEL_WORDING.search(text))


def is_log_name(name: str) -> bool:
    return bool(_IS_LOG_NAME.fullmatch(name))


@lru_cache(maxsize=4096)
def hostname(name: str | None) -> str | None:
    """Early in a boot, every host is localhost."""
    return "" if name and name.partition(".")[0] in ("localhost", "(none)") else name or None


@lru_cache(maxsize=4096)
def writer_of(tag: str) -> Writer:
    if tag in _KERNEL_TAGS or tag.startswith(("nvidia-nvswitch", "mlx5_")):
        return Writer.KERNEL
    if "fabricmanager" in tag and not tag.endswith(".service"):
        return Writer.FABRIC_MANAGER
    return Writer.USER if tag in _PEOPLE else Writer.PROGRAM


def _unwrap(line: str) -> Entry | None:
    if line[:1] == "[":
        return _bracketed(line)
    if record := parse_record(line):
        writer = _KERNEL if record.from_kernel else Writer.USER
        return Entry(record.text, writer, "", record.uptime_s)
    if match := _SYSLOG.match(line):
        return _syslog(line, match)
    if match := _TALOS.match(line):
        return Entry(line[match.end() :], _KERNEL if match[1] == "kern" else Writer.USER, match[2])
    if match := _LEVEL.match(line):
        return _levelled(line[match.end() :], match)
    if (match := _STAMP.match(line)) and (match[2] or _DMESG_ISO.match(line)):
        return Entry(line[match.end() :], Writer.KERNEL, match[1], _seconds(match[2]))
    if match := _BARE.match(line):
        text = line[match.end() :]
        # A configuration file has "kernel: 5.15" too.
        if match[2] or _BARE_DRIVER.match(text) or text.count(" ") > 1:
            host = match[1] if match[1] and not match[1].isalpha() else None
            return Entry(text, Writer.KERNEL, "", _seconds(match[2]), hostname(host))
    return Entry(line, Writer.KERNEL) if _BARE_DRIVER.match(line) else None


def _seconds(text: str | None) -> float | None:
    return float(text) if text else None


def _syslog(line: str, match: re.Match[str]) -> Entry:
    stamp, host, tag, modern_tag, uptime = match.groups()
    tag = tag or modern_tag
    if tag == "kernel":
        text = line[match.end() :]
        return Entry(text, Writer.KERNEL, stamp, float(uptime) if uptime else None, hostname(host))
    if _DMESG_ISO.match(line):  # What looked like a host and a program is a driver and a device.
        return Entry(line[len(stamp) :].lstrip(), Writer.KERNEL, stamp)
    writer = writer_of(tag)
    if host is None and writer is Writer.PROGRAM:  # Some collector's stamp, and no syslog.
        return Entry(line[len(stamp) :].lstrip(), Writer.UNKNOWN, stamp)
    start = match.start(3) if writer is Writer.KERNEL else match.end()
    return Entry(line[start:], writer, stamp, None, hostname(host))


def _bracketed(line: str) -> Entry | None:
    if match := _DMESG.match(line):
        uptime, stamp, host = match.groups()
        text = line[match.end() :]
        if stamp is None:
            return Entry(text, _KERNEL, "", float(uptime) if uptime else None, hostname(host))
        # Many programs put a date in brackets.
        foreign = (stamp[4:5] in "-/" and not host) or (text[:1] == "[" and _WEB_SERVER.match(text))
        return Entry(
            text, Writer.UNKNOWN if foreign else Writer.KERNEL, stamp, None, hostname(host)
        )
    if match := _MANAGER.match(line):
        return Entry(line[match.end() :], Writer.FABRIC_MANAGER, match[1])
    return None


def _levelled(rest: str, level: re.Match[str]) -> Entry | None:
    entry = _unwrap(rest) if not _LEVEL.match(rest) else None
    if entry is None or entry.writer is not Writer.KERNEL or entry.host:
        return entry
    from_kernel = level[2] == "kern" if level[2] else int(level[1]) < 8
    return entry if from_kernel else replace(entry, writer=Writer.USER)


def _embedded(line: str) -> Entry:
    """Ansible, Kubernetes and people put a log line in the middle of one of their own."""
    host = ansible[1] if (ansible := _ANSIBLE.match(line)) else None
    for start in _EMBEDDED.finditer(line, 0, 400):
        if _COMMAND.search(line, 0, start.start()):
            break
        if (entry := _unwrap(line[start.start() :])) and entry.writer is not Writer.UNKNOWN:
            return replace(entry, host=entry.host or hostname(host))
    if _COMMAND.search(line.partition("NVRM: ")[0]):
        return Entry("", Writer.UNKNOWN)  # What someone searched for is not what they found.
    stamp = _STAMP.match(line)
    return Entry(line, Writer.UNKNOWN, stamp[1] if stamp else "", None, hostname(host))
