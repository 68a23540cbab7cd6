"""What the epilog tells a job's owner."""

import re
from collections.abc import Iterator, Mapping

from nodevet.agent.slurm.look import Look
from nodevet.agent.slurm.memory import JobStart
from nodevet.agent.slurm.reason import PREFIX, failures
from nodevet.model.cpus import parse_list
from nodevet.model.findings import Action, Finding
from nodevet.model.reading import value_or
from nodevet.report.as_line import fit
from nodevet.report.as_text import group_alike
from nodevet.report.page import name_range

_DURING, _BEFORE, _UNDATED = "during", "before", "undated"
_HEADINGS = {
    _DURING: "{what} failed on {node} while job {job} ran:",
    _BEFORE: "{what} on {node} had already failed when job {job} began:",
    _UNDATED: "{what} on {node} had failed by the time that job {job} ended:",
}
_SOFTWARE = (Action.CONFIGURE, Action.FREE_DISK, Action.RESTART_SERVICE, Action.RELOAD_DRIVER)
_MOST_FAULTS = 5


def note_for(
    look: Look, job: str, node: str, start: JobStart | None, environment: Mapping[str, str]
) -> str:
    """Empty unless a failure can have touched the job."""
    stated = environment.get("SLURM_JOB_START_TIME", "")
    if start is None and re.fullmatch("[1-9][0-9]{8,10}", stated):
        start = JobStart(float(stated), None)
    gpus = parse_list(environment.get("SLURM_JOB_GPUS", "")) or ()
    faults = [each for each in _dated(look, start) if _may_touch(each[1], look, set(gpus))]
    lines = []
    for when, heading in _HEADINGS.items():
        groups = group_alike(finding for dated, finding in faults if dated == when)
        if not groups:
            continue
        software = all(group[0].action in _SOFTWARE for group in groups)
        what = "system software" if software else "hardware"
        lines.append(heading.format(what=what, node=node, job=job))
        for group in groups[:_MOST_FAULTS]:
            devices = name_range(finding.subject.device for finding in group)
            lines.append(f"  {devices}: {group[0].summary} [{group[0].rule}]")
        if len(groups) > _MOST_FAULTS:
            lines.append(f"  and {len(groups) - _MOST_FAULTS} more")
    if not lines:
        return ""
    lines.append("If the job died or slowed, this may be why. Check its results, and run it again.")
    if look.incidents:
        lines.append(f"For the timeline, run this on {node}: nodevet why --job {job}")
    return "".join(f"{PREFIX}{fit(line, 300)}\n" for line in lines)


def _dated(look: Look, start: JobStart | None) -> Iterator[tuple[str, Finding]]:
    """The failures that stand, and those that the agent saw come and go during the job."""
    recorded = {
        _key(incident.finding): incident
        for incident in sorted(look.incidents, key=lambda incident: incident.opened)
        if incident.closed is None or (start and incident.last_seen >= start.time)
    }
    findings = {key: each.finding for key, each in recorded.items() if each.closed is not None}
    findings |= {_key(finding): finding for finding in failures(look.report)}
    for key, finding in findings.items():
        if start and start.faults is not None:
            yield _BEFORE if key in start.faults else _DURING, finding
        elif start and key in recorded:
            yield _BEFORE if recorded[key].opened < start.time else _DURING, finding
        else:
            yield _UNDATED, finding


def _key(finding: Finding) -> tuple[str, str]:
    return finding.rule, finding.subject.device


def _may_touch(finding: Finding, look: Look, job_gpus: set[int]) -> bool:
    """Slurm numbers GPUs as NVML does or by their device files, as gres.conf has it."""
    listed = {gpu.pci: gpu for gpu in value_or(look.snapshot.gpus, ()) if isinstance(gpu.pci, str)}
    for part in (finding, *finding.related):
        gpu = listed.get(part.subject.pci or "")
        numbers = {gpu.index, value_or(gpu.minor, None)} if gpu else {None}
        if not job_gpus or None in numbers or numbers & job_gpus:
            return True
    return False
