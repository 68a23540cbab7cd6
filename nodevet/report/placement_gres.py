"""gres.conf lines, and what is wrong with an existing file."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nodevet.model.cpus import format_list
from nodevet.model.findings import Verdict
from nodevet.report.as_json import SCHEMA
from nodevet.report.page import Page
from nodevet.topology.gres import GresGpu, GresNode
from nodevet.topology.gres_check import Problem


def gres_lines(node: GresNode, name: str) -> list[str]:
    counts = Counter(gpu.type for gpu in node.gpus)
    gres = ",".join(f"gpu:{kind}:{count}" for kind, count in counts.items())
    parameter = ", and SlurmdParameters=numa_node_as_socket" if node.numa_as_socket else ""
    heading = f"# slurm.conf needs GresTypes=gpu, and Gres={gres} for {name}{parameter}"
    return [heading, *(_line(gpu, name) for gpu in node.gpus)]


def _line(gpu: GresGpu, name: str) -> str:
    # AutoDetect counts no link through an NVSwitch, and would drain the node over the difference.
    line = f"NodeName={name} AutoDetect=off Name=gpu Type={gpu.type} File={gpu.file}"
    if gpu.cores:
        line += f" Cores={format_list(gpu.cores)}"
    if gpu.links:
        line += f" Links={','.join(map(str, gpu.links))}"
    return line


def gres_document(node: GresNode, name: str) -> dict[str, Any]:
    return {"schema": SCHEMA, "node": name, "lines": gres_lines(node, name), "notes": node.notes}


def gres_verdict(problems: Sequence[Problem]) -> Verdict:
    verdicts = (Verdict(problem.severity.value) for problem in problems)
    return max(verdicts, key=lambda verdict: verdict.rank, default=Verdict.PASS)


def problems_document(problems: Sequence[Problem], node: GresNode, name: str) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "node": name,
        "verdict": gres_verdict(problems).value,
        "problems": [{**each._asdict(), "severity": each.severity.value} for each in problems],
        "notes": node.notes,
    }


def write_problems(
    page: Page, problems: Sequence[Problem], node: GresNode, name: str, path: str
) -> None:
    for problem in problems:
        where, word = f"{path}:{problem.line}" if problem.line else path, problem.severity.value
        page.unwrapped(f"{where}: {problem.summary}", f"{word.upper()}: ", word)
        if problem.fix:
            page.unwrapped(problem.fix, "   = help: ")
    page.gap()
    verdict = gres_verdict(problems).value
    gpus = f"the {len(node.gpus)} GPUs" if len(node.gpus) > 1 else "the GPU"
    fits = {"pass": "agrees with", "warn": "can work with", "fail": "does not fit"}[verdict]
    known = ", as far as is known" if node.notes and verdict != "fail" else ""
    page.unwrapped(f"{path} {fits} {gpus} of {name}{known}", f"{verdict.upper()}: ", verdict)
