"""Leaves a note where a job's owner will look.

Every path here is the user's choice, so only a child that has become that user touches one.
"""

import contextlib
import glob
import os
import pwd
import re
import select
import signal
import stat
import time
from collections.abc import Iterator, Mapping
from typing import NoReturn

_LEAST_S = 2.0
_PATTERN = re.compile(r"%([0-9]{0,2})(.)")
_VARIABLES = {
    "A": "SLURM_ARRAY_JOB_ID",
    "a": "SLURM_ARRAY_TASK_ID",
    "u": "SLURM_JOB_USER",
    "x": "SLURM_JOB_NAME",
}
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def deliver(note: str, job: str, node: str, environment: Mapping[str, str], deadline: float) -> str:
    """Returns what happened, for the log. A file server that hangs costs only the note."""
    ids = [environment.get(name, "") for name in ("SLURM_JOB_UID", "SLURM_JOB_GID")]
    if not all(re.fullmatch("[0-9]{1,10}", each) for each in ids):
        return "could not tell the job's owner: SLURM_JOB_UID or SLURM_JOB_GID is not set"
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _as_owner(int(ids[0]), int(ids[1]), writer, note, job, node, environment)
    os.close(writer)
    answered = select.select([reader], [], [], max(deadline - time.monotonic(), _LEAST_S))[0]
    answer = os.read(reader, 4096).decode(errors="replace") if answered else ""
    os.close(reader)
    with contextlib.suppress(OSError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, os.WNOHANG)
    return answer or "could not tell the job's owner: the job's folder did not answer in time"


def _as_owner(
    uid: int, gid: int, pipe: int, note: str, job: str, node: str, environment: Mapping[str, str]
) -> NoReturn:
    try:
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):  # If we get stuck, the script must not wait for our output.
            os.dup2(null, stream)
        try:
            _become(uid, gid)
            answer = f"told the job's owner, in {_write(note, job, node, environment)}"
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            answer = f"could not tell the job's owner: {where}{error.strerror}"
        os.write(pipe, answer.encode(errors="replace")[:4096])
    finally:
        os._exit(0)


def _become(uid: int, gid: int) -> None:
    if os.geteuid() == 0:
        try:
            groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
        except KeyError:
            groups = [gid]
        os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _write(note: str, job: str, node: str, environment: Mapping[str, str]) -> str:
    folder = environment.get("SLURM_JOB_WORK_DIR", "")
    if not os.path.isabs(folder):
        raise OSError(0, "SLURM_JOB_WORK_DIR is not set")
    for path in _outputs(job, folder, environment):
        with contextlib.suppress(OSError):
            return _append(path, f"\n{note}", _APPEND)
    return _append(os.path.join(folder, f"nodevet-{job}-{node}.txt"), note, _APPEND | os.O_CREAT)


def _outputs(job: str, folder: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Slurm leaves out a default file's name, and may not fill in another's patterns."""
    default = "slurm-%A_%a.out" if "SLURM_ARRAY_JOB_ID" in environment else "slurm-%j.out"
    values = {letter: environment.get(name) for letter, name in _VARIABLES.items()}
    values |= {"j": job, "%": "%"}

    def fill(match: re.Match[str]) -> str:
        value = values.get(match[2])
        if value is None:
            return "*"
        return glob.escape(value.zfill(int(match[1] or 0)) if value.isdigit() else value)

    stdout = environment.get("SLURM_JOB_STDOUT") or default
    for name in filter(None, (environment.get("SLURM_JOB_STDERR"), stdout)):
        letters = {match[2] for match in _PATTERN.finditer(name)}
        # With a part of its name unknown, only the job's id shows that a file is this job's.
        if "j" in letters or all(values.get(letter) for letter in letters):
            pattern = os.path.join(glob.escape(folder), _PATTERN.sub(fill, glob.escape(name)))
            if len(found := glob.glob(pattern)) == 1:
                yield found[0]


def _append(path: str, text: str, flags: int) -> str:
    with open(os.open(path, flags, 0o644), "wb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or (status.st_uid, status.st_nlink) != (os.getuid(), 1):
            raise OSError(0, "not a plain file of the job's owner", path)
        file.write(text.encode())
    return path
