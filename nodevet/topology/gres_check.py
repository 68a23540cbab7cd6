"""Compares a gres.conf with the hardware."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nodevet.model.cpus import format_list, parse_list
from nodevet.model.errors import InputError
from nodevet.model.findings import Severity
from nodevet.topology.gres import GresGpu, GresNode
from nodevet.topology.gres_conf import MOST_FILES, Line, expand_files, hostlist_has

_WHOLE_GPU = re.compile(r"/dev/nvidia[0-9]+")
_MOST_LINES = 512
_DETECTORS = ("nvml", "nvidia", "full")


class Problem(NamedTuple):
    severity: Severity
    line: int | None
    summary: str
    fix: str = ""


def check_gres(lines: Sequence[Line], node: GresNode, name: str) -> list[Problem]:
    problems = [
        Problem(Severity.FAIL, line.number, f"cannot be parsed: {line.mistake}")
        for line in lines
        if line.mistake
    ]
    problems += [
        Problem(Severity.WARN, line.number, f"the included file {line.include} was not checked")
        for line in lines
        if line.include
    ]
    all_read = not problems  # Or else the GPUs that seem left out may be on such a line.
    ours = [line for line in lines if not line.mistake and _applies(line, name)]
    if len(ours) + len(problems) > _MOST_LINES:
        raise InputError(f"over {_MOST_LINES} lines are for {name}, or are not gres.conf lines")
    checker = _Checker(node, _detector(ours))
    for line in ours:
        problems += checker.check(line)
    problems += _uneven(line for line in ours if _resource(line) == "gpu")
    if all_read:
        problems += checker.left_out(name)
    return sorted(dict.fromkeys(problems), key=lambda problem: (not problem.line, problem.line))


def _applies(line: Line, name: str) -> bool:
    return "nodename" not in line.settings or hostlist_has(line.settings["nodename"], name)


def _resource(line: Line) -> str:
    return line.settings.get("name", "").lower()


def _detector(lines: Iterable[Line]) -> str:
    """A node's own AutoDetect overrides the file's. Beside Name alone, Slurm ignores it."""
    stated = [line.settings for line in lines if "autodetect" in line.settings]
    own = [settings for settings in stated if "nodename" in settings]
    chosen = own or [settings for settings in stated if "name" not in settings]
    value = chosen[0]["autodetect"].lower() if chosen else ""
    return next((detector for detector in _DETECTORS if detector in value), "")


def _uneven(gpu_lines: Iterable[Line]) -> Iterator[Problem]:
    lines = list(gpu_lines)
    for title, keys in (("Type", {"type"}), ("File", {"file", "multiplefiles"})):
        without = [line for line in lines if not keys & set(line.settings)]
        if 0 < len(without) < len(lines):
            summary = f"slurmd needs {title} on all of a node's gpu lines, or on none"
            yield Problem(Severity.FAIL, without[0].number, summary)


class _Checker:
    def __init__(self, node: GresNode, detector: str) -> None:
        self._node = node
        self._detector = detector
        self._by_file = {gpu.file: gpu for gpu in node.gpus}
        self._seen: dict[str, int] = {}
        self._has_gpu_line = self._has_unlisted_files = False

    def check(self, line: Line) -> Iterator[Problem]:
        settings = line.settings
        if _resource(line) not in ("gpu", "mps", "shard"):
            return
        is_gpu = _resource(line) == "gpu"
        self._has_gpu_line |= is_gpu
        files = expand_files(settings.get("file") or settings.get("multiplefiles", ""))
        self._has_unlisted_files |= is_gpu and not files
        if files is None:
            yield Problem(Severity.FAIL, line.number, f"File names more than {MOST_FILES} devices")
            return
        found = [*self._absent(files), *(self._gpu_line(line, files) if is_gpu else ())]
        yield from (problem._replace(line=line.number) for problem in found)

    def _absent(self, files: list[str]) -> Iterator[Problem]:
        absent = [
            file for file in files if _WHOLE_GPU.fullmatch(file) and file not in self._by_file
        ]
        if absent:
            present = f"this node has {_files(self._by_file)}"
            yield _fail(f"there is no GPU at {_files(absent)}", present)

    def _gpu_line(self, line: Line, files: list[str]) -> Iterator[Problem]:
        settings = line.settings
        gpus = [self._by_file[file] for file in files if file in self._by_file]
        whole = "multiplefiles" not in settings  # MIG instances share their GPU's file.
        if others := [file for file in files if whole and not _WHOLE_GPU.fullmatch(file)]:
            yield Problem(Severity.WARN, None, f"{others[0][:60]} is not an NVIDIA GPU's file")
        for gpu in gpus:
            if whole and gpu.file in self._seen:
                yield _fail(f"{gpu.file} is already on line {self._seen[gpu.file]}")
            self._seen.setdefault(gpu.file, line.number)
        yield from self._count(settings.get("count"), len(files) if whole else 1)
        if "cores" in settings:
            yield from self._cores(settings["cores"], gpus)
        if "links" in settings and whole and len(files) > 1:
            yield _fail("a line with Links may name only one File", "write a line for each GPU")
        elif "links" in settings and whole and gpus:
            yield from self._links(settings["links"], gpus[0])
        wanted = settings.get("type", "").lower()
        for gpu in gpus if self._detector and whole else ():
            if wanted.replace("(", "_").replace(")", "_") not in gpu.type:
                summary = f"Type={settings['type']} is no part of the name that AutoDetect finds"
                yield _fail(summary, f"write Type={gpu.type}, or a part of that")

    def _count(self, text: str | None, files: int) -> Iterator[Problem]:
        if text is not None and not re.fullmatch("[0-9]{1,9}", text):
            yield _fail(f"Count={text[:40]} is not a number of GPUs")
        elif files and text is not None and int(text) != files:
            yield _fail(f"Count={text}, but File names {files}", "leave Count out")
        elif not files and int(text or 1) > len(self._node.gpus):
            yield _fail(f"Count={text}, but this node has {len(self._node.gpus)} GPUs")
        elif not files and not self._detector:
            summary = "without File, Slurm cannot give a job its own GPUs"
            yield Problem(Severity.WARN, None, summary, f"add File={_files(self._by_file)}")

    def _cores(self, text: str, gpus: list[GresGpu]) -> Iterator[Problem]:
        absurd = re.search("[1-9][0-9]{4}", text)  # Not worth expanding.
        listed = None if absurd else parse_list(text.removeprefix("[").removesuffix("]"))
        if not listed:
            yield _fail(f"Cores={text[:40]} is not a list of cores, such as 0-15")
            return
        cores = self._node.cores
        if not cores:
            return
        several = len({gpu.cores for gpu in gpus}) > 1
        for gpu in {gpu.cores: gpu for gpu in reversed(gpus)}.values() if gpus else [None]:
            fix = f"write Cores={format_list(gpu.cores)}" if gpu and gpu.cores else ""
            if fix and gpu and several:
                alike = [each.file for each in gpus if each.cores == gpu.cores]
                fix = f"give {_files(alike)} a line with Cores={format_list(gpu.cores)}"
            if found := self._misfit(frozenset(listed), gpu):
                yield Problem(found[0], None, f"Cores={format_list(listed)} {found[1]}", fix)

    def _misfit(self, listed: frozenset[int], gpu: GresGpu | None) -> tuple[Severity, str] | None:
        node = self._node
        if gpu and listed == gpu.cores:
            return None
        own = gpu.cores if gpu else frozenset()
        cpus = {cpu for n in own for cpu in node.cores[n].cpus}
        cause = ": these are the kernel's CPU numbers" if listed <= cpus else ""
        if max(listed) >= len(node.cores):
            return Severity.FAIL, f"goes past the last core, {len(node.cores) - 1}{cause}"
        if gpu and own and not listed & gpu.socket_cores:
            return Severity.FAIL, f"is on another socket than {gpu.label}{cause}"
        if gpu and own and not listed & own:
            return Severity.FAIL, f"is on another NUMA node than {gpu.label}{cause}"
        in_numa = all(group <= listed or not group & listed for group in node.numa_cores)
        in_numa = in_numa and bool(node.numa_cores)
        if not (self._is_whole(listed, "socket") or (in_numa and node.numa_as_socket)):
            if not in_numa and not self._is_whole(listed, "l3"):
                return Severity.FAIL, f"does not cover whole sockets{cause}"
            parameter = "numa_node_as_socket" if in_numa else "l3cache_as_socket"
            return Severity.WARN, f"is part of a socket, which needs SlurmdParameters={parameter}"
        if gpu and own and listed - own:
            return Severity.WARN, f"includes cores that are far from {gpu.label}"
        return None

    def _is_whole(self, listed: frozenset[int], group: str) -> bool:
        groups = [getattr(core, group) for core in self._node.cores]
        touched = {groups[n] for n in listed}
        return len(listed) == sum(each in touched for each in groups)

    def _links(self, text: str, gpu: GresGpu) -> Iterator[Problem]:
        if not re.fullmatch(r"-?[0-9]{1,4}(,-?[0-9]{1,4})*", text):
            yield _fail(f"Links={text[:40]} is not a list such as -1,2,0,0")
            return
        links = tuple(map(int, text.split(",")))
        detected = self._detector in ("nvml", "full")
        right = gpu.direct_links if detected else gpu.links
        if links in (right, gpu.direct_links):
            return
        fix = f"write Links={','.join(map(str, right))}" if right else ""
        place = self._node.gpus.index(gpu)
        if len(links) != len(self._node.gpus):
            yield _fail(f"Links has {len(links)} entries, for {len(self._node.gpus)} GPUs", fix)
        elif [n for n, count in enumerate(links) if count < 0] != [place]:
            where = f"{gpu.file} is number {place} in PCI bus order, counting from 0"
            yield _fail(f"Links has its -1 in the wrong place: {where}", fix)
        elif right and detected:
            yield _fail(f"Links of {gpu.file} is not what AutoDetect finds", fix)
        elif right:
            # Slurm only compares the numbers, so others that rank the peers alike do no harm.
            harmless = _ranks(links) == _ranks(right)
            summary = f"Links of {gpu.file} does not match its NVLinks"
            yield Problem(Severity.WARN if harmless else Severity.FAIL, None, summary, fix)

    def left_out(self, name: str) -> Iterator[Problem]:
        if self._detector:
            return
        if not self._has_gpu_line:
            fix = "nodevet place --gres writes them; --node-name gives another name"
            yield _fail(f"no line describes the GPUs of {name}", fix)
        elif not self._has_unlisted_files and (rest := set(self._by_file) - set(self._seen)):
            summary = f"no line has {_files(rest)}, so Slurm does not schedule that"
            yield Problem(Severity.WARN, None, summary)


def _fail(summary: str, fix: str = "") -> Problem:
    return Problem(Severity.FAIL, None, summary, fix)


def _ranks(links: tuple[int, ...]) -> list[int]:
    levels = sorted(set(links))
    return [levels.index(count) for count in links]


def _files(files: Iterable[str]) -> str:
    names = sorted({file.removeprefix("/dev/nvidia") for file in files})
    if len(names) == 1 or any(len(name) > 5 or name != str(int(name)) for name in names):
        return ", ".join(f"/dev/nvidia{name[:20]}" for name in names[:8])
    return f"/dev/nvidia[{format_list(map(int, names))}]"
