"""Finds the Slurm job or Kubernetes pod of each process on a GPU."""

import re
from collections.abc import Iterator

from nodevet.agent.collectors.processes import HIDDEN, describe
from nodevet.agent.collectors.tasks import Task
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.model.gpu import Gpu, GpuProcess
from nodevet.model.history import Workload
from nodevet.model.metrics import gpu_key
from nodevet.model.reading import Missing, value_or

# The first match counts: a job may name the groups below its own as it likes. The newest Slurm
# can name the group by the job's SLUID instead of its number.
_JOB = re.compile(
    r"slurm[^/\n]*/(?:uid_[0-9]+/)?(?:job_([0-9]{1,12})|(s[0-9A-Z]{13}))(?:/|$)", re.M
)
_POD = re.compile(r"kubepods[^\n]*?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")


def job_and_pod(cgroups: str) -> tuple[str, str]:
    job, pod = _JOB.search(cgroups), _POD.search(cgroups)
    return job[1] or job[2] if job else "", pod[1].replace("_", "-") if pod else ""


def read_users(tree: DirectoryTree, gpu: Gpu) -> Iterator[object]:
    if isinstance(gpu.processes, Missing):
        yield gpu.processes
        return
    processes = tuple(describe(tree, process) for process in gpu.processes)
    yield processes
    workloads = tuple(_workload(tree, gpu, process) for process in processes)
    yield Task(("workloads", str(gpu.index)), lambda: iter([workloads]))


def _workload(tree: DirectoryTree, gpu: Gpu, process: GpuProcess) -> Workload:
    cgroups = "" if process.name == HIDDEN else tree.text(f"proc/{process.pid}/cgroup")
    job, pod = job_and_pod(value_or(cgroups, ""))
    return Workload(
        pid=process.pid,
        gpu=gpu_key(gpu),
        name=value_or(process.name, ""),
        user=value_or(process.user, ""),
        slurm_job=job,
        pod=pod,
    )
