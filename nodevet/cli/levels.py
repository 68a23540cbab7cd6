"""nodevet check --level: the probes that go with each level, and the acceptance report."""

import re
import time
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from nodevet.cli import console
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.agent.probes.bench import Probe
    from nodevet.cli.probing import Probing
    from nodevet.model.findings import Report, Round
    from nodevet.model.snapshot import Snapshot


class Level(str, Enum):
    QUICK = "quick"
    STANDARD = "standard"
    BURN_IN = "burn-in"


TIMEOUTS_S = {Level.QUICK: 25.0, Level.STANDARD: 300.0, Level.BURN_IN: 7200.0}
_DEFAULT_DURATION = "1h"

LevelOption = Annotated[
    Level,
    typer.Option(
        help="quick only reads. standard also runs the probes, for about a minute, and burn-in "
        "repeats them."
    ),
]
DurationOption = Annotated[
    str | None,
    typer.Option(metavar="SPAN", help=f"How long a burn-in lasts. By default {_DEFAULT_DURATION}."),
]
StorageOption = Annotated[
    list[str] | None,
    typer.Option(metavar="DIR", help="With --level, probe the storage under this folder too."),
]
HtmlOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Also write an acceptance report. A burn-in always does."),
]


class Plan(NamedTuple):
    level: Level
    duration_s: float | None
    storage: tuple[str, ...]
    html: str | None


def make_plan(level: Level, duration: str | None, storage: Iterable[str], html: str | None) -> Plan:
    """Refuses now what would otherwise fail after an hour of load."""
    from nodevet.cli.times import parse_span

    if duration is not None and level is not Level.BURN_IN:
        raise InputError("--duration goes with --level burn-in")
    duration_s = None
    if level is Level.BURN_IN:
        duration_s = parse_span(duration or _DEFAULT_DURATION, "--duration")
    if html is not None or level is Level.BURN_IN:
        from nodevet.agent.output_file import is_stdout, require_writable

        if html is not None and is_stdout(html):
            raise InputError("--html needs a file's name")
        require_writable("acceptance.html" if html is None else html, "--html", "report.html")
    return Plan(level, duration_s, tuple(storage), html)


def probe_node(
    plan: Plan,
    probing: "Probing",
    rules: set[str],
    started: float,
    rendered: Callable[["Report"], object],
) -> "Report":
    """Shows the report before it writes any file: the disk may be what is at fault."""
    from nodevet.agent.probes.rounds import run_rounds
    from nodevet.checks.node import Node

    judge = partial(probing.judge, rules=rules)
    first = probing.session.read(probing.deadline)
    if plan.html is None and plan.level is Level.BURN_IN:
        host = re.sub(r"[^\w.-]", "_", first.hostname or "node")[:64]
        plan = plan._replace(html=time.strftime(f"acceptance-{host}-%Y%m%d-%H%M%S.html"))
    probes = [("storage", _storage_probe(folder)) for folder in plan.storage]
    if plan.level is Level.BURN_IN or not Node(first, probing.settings).has_no_gpu:
        probes += _gpu_probes(plan.level)
    else:
        console.tell("there is no GPU to load")

    def interim(so_far: "Snapshot", rounds: list["Round"]) -> None:
        write_acceptance(plan, so_far, judge(so_far), rounds)

    round_s = probing.deadline - started
    snapshot, rounds = run_rounds(
        probing.session, probes, first, judge, round_s, plan.duration_s, started, interim
    )
    report = judge(snapshot)
    console.show(rendered(report))
    write_acceptance(plan, snapshot, report, rounds)
    probing.store(snapshot)
    return report


def _storage_probe(folder: str) -> "Probe":
    from nodevet.agent.probes.storage import probe_storage

    # A wrong folder is refused at once. One that fills up later must not cost the report.
    first_time = iter([True])
    return lambda bench: probe_storage(bench, folder, refuse=next(first_time, False))


def _gpu_probes(level: Level) -> list[tuple[str, "Probe"]]:
    from nodevet.agent.probes.dcgm import STRESS, probe_dcgm
    from nodevet.agent.probes.gpu import probe_gpu
    from nodevet.agent.probes.ib import probe_ib
    from nodevet.agent.probes.nccl import probe_nccl
    from nodevet.agent.probes.nvbandwidth import probe_nvlink

    burn_in = level is Level.BURN_IN
    # nvbandwidth makes the same copies as our own probe, so a short run needs only one of them.
    with_nvbandwidth = burn_in or not _has_cuda_bindings()
    return [
        ("gpu", partial(probe_gpu, memory_bytes=None) if burn_in else probe_gpu),
        *([("nvlink", probe_nvlink)] if with_nvbandwidth else []),
        ("nccl", probe_nccl),
        ("ib", partial(probe_ib, thorough=burn_in)),
        ("gpu", partial(probe_dcgm, level=3 if burn_in else STRESS)),  # Last, as the longest.
    ]


def _has_cuda_bindings() -> bool:
    from importlib.util import find_spec

    try:
        return find_spec("cuda.bindings") is not None
    except ImportError:
        return False


def write_acceptance(
    plan: Plan, snapshot: "Snapshot", report: "Report", rounds: list["Round"]
) -> None:
    if plan.html is None:
        return
    from nodevet.agent.output_file import write_whole
    from nodevet.report.as_acceptance import acceptance_page

    page = acceptance_page(snapshot, report, rounds, plan.level.value, plan.duration_s)
    try:
        write_whole(plan.html, page.encode(errors="backslashreplace"), "--html", private=False)
    except InputError as error:  # The verdict stands, and so does its exit code.
        console.tell(str(error), "error")
    else:
        console.tell(f"wrote {plan.html}")
