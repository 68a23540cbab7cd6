"""Runs the check on many nodes through ClusterShell."""

import io
import re
import resource
import shlex
import shutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import NodeSet
from ClusterShell.Task import task_self
from ClusterShell.Worker.Exec import ExecWorker
from ClusterShell.Worker.Rsh import WorkerRsh
from ClusterShell.Worker.Ssh import WorkerSsh
from ClusterShell.Worker.Worker import WorkerError

from nodevet.evidence.decode import read_blocks
from nodevet.evidence.limits import MIB, in_mib
from nodevet.evidence.unpack import Unpacked
from nodevet.fleet.documents import Digester, Document, is_report, text_of
from nodevet.fleet.entries import DAMAGED, Origin, saved_failure
from nodevet.fleet.output import Output
from nodevet.fleet.records import Entry, Failure, Lapse
from nodevet.model.errors import InputError

MAX_ANSWER = 4 * MIB
_WORKERS = {"ssh": WorkerSsh, "rsh": WorkerRsh, "exec": ExecWorker}
_NO_CONNECTION = 255
_NOT_FOUND = 127
_TICK_S = 0.25
_FILES_PER_NODE = 3
_SPARE_FILES = 64


class Plan(NamedTuple):
    nodes: Sequence[str]
    command: str
    worker: str
    fanout: int
    timeout: float  # For each node, from when its turn comes.
    user: str | None = None
    ssh_options: str | None = None


def require_workable(plan: Plan) -> None:
    if not plan.nodes:
        raise InputError("-w leaves no node to check")
    if not plan.command.strip():
        raise InputError("--command is empty")
    if plan.worker == "exec" and not re.search(r"%\{?(?:h|host|n|rank)\b", plan.command):
        raise InputError(
            "--worker exec runs the command here, so each node would get this machine's verdict",
            help="name the node with %h, as in --command 'srun -w %h nodevet check --json'",
        )
    if plan.worker != "exec" and not shutil.which(plan.worker):
        raise InputError(f"{plan.worker} is not installed here", help="--worker names another way")
    try:
        shlex.split(plan.ssh_options or "")
    except ValueError as error:
        raise InputError(f"--ssh-options: {error}") from None


def gather(
    plan: Plan, progress: Callable[[int], None], save: Callable[[str, Document], None]
) -> list[Entry]:
    """One entry for each node, even after Ctrl-C."""
    task, listener = task_self(), _Listener(plan, progress, save)
    for stream in ("stdout", "stderr"):
        task.set_default(f"{stream}_msgtree", False)  # It would keep every line of every node.
    task.set_default("distant_worker", _WORKERS[plan.worker])
    task.set_info("fanout", _affordable(plan.fanout))
    task.set_info(f"{plan.worker}_user", plan.user)
    task.set_info("ssh_options", plan.ssh_options)
    task.shell(
        plan.command,
        nodes=NodeSet.fromlist(plan.nodes),
        handler=listener,
        timeout=plan.timeout,
        stderr=True,
        stdin=False,
        tree=False,
    )
    task.timer(_TICK_S, listener, interval=_TICK_S, autoclose=True)
    try:
        task.resume()
    except WorkerError as error:
        raise InputError(f"--command: {error}") from None
    except KeyboardInterrupt:
        listener.settle_the_late()
        for node in plan.nodes:
            listener.settle(node, Lapse.MISSING, "the run was interrupted")
    listener.settle_the_late()
    for node in plan.nodes:
        listener.settle(node, Lapse.MISSING, "ClusterShell gave no word of it")
    progress(len(plan.nodes))
    return list(listener.entries.values())


def _affordable(fanout: int) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(fanout * _FILES_PER_NODE + _SPARE_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return max((wanted - _SPARE_FILES) // _FILES_PER_NODE, 1)


class _Listener(EventHandler):  # type: ignore[misc]
    def __init__(
        self, plan: Plan, progress: Callable[[int], None], save: Callable[[str, Document], None]
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self._plan, self._progress, self._save = plan, progress, save
        self._printed: dict[str, bytearray] = {}
        self._complaints: dict[str, str] = {}
        self._digester = Digester()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if sname == "stderr":
            said = text_of(msg.decode(errors="replace").strip())
            if said and not said.startswith("help: "):  # Our own advice follows its error.
                self._complaints[node] = said
        elif len(printed := self._printed.setdefault(node, bytearray())) <= MAX_ANSWER:
            printed += msg + b"\n"

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        said = self._complaints.get(node)
        if rc == _NO_CONNECTION:
            self.settle(node, Lapse.UNREACHABLE, said or f"{self._plan.worker} exited with 255")
            return
        hint = "; --command can give its full path" * (rc == _NOT_FOUND)
        reason = f"no report, and exit code {rc}" + (f": {said}" if said else "")
        self.settle(node, Lapse.UNREADABLE, reason + hint)

    def ev_timer(self, timer: Any) -> None:
        self.settle_the_late()
        self._progress(len(self.entries))

    def settle_the_late(self) -> None:
        """ClusterShell has no event for one node's timeout."""
        for node in list(task_self().iter_keys_timeout()):
            self.settle(node, Lapse.TIMED_OUT, f"no report within {self._plan.timeout:g} s")

    def settle(self, node: str, lapse: Lapse, reason: str) -> None:
        """A whole report counts however its command ended. `reason` is for where there is none."""
        if node in self.entries:
            return
        self._complaints.pop(node, None)
        answer = _report_in(self._printed.pop(node, bytearray()), Origin(node, node, node))
        if isinstance(answer, dict):
            self.entries[node] = self._digester.digest(answer, node, node)
            self._save(node, answer | {"node": node})
            return
        if answer is None or lapse is not Lapse.UNREADABLE:
            answer = Failure(node=node, source=node, lapse=lapse, reason=reason)
        self.entries[node] = answer
        self._save(node, saved_failure(answer))


def _report_in(printed: bytearray, origin: Origin) -> Document | Failure | None:
    if len(printed) > MAX_ANSWER:
        return origin.failure(f"it printed more than {in_mib(MAX_ANSWER)}")
    output = Output()
    try:
        blocks = read_blocks(Unpacked(io.BytesIO(printed)))
        documents = [each for block in blocks for each in output.feed(block.text)]
    except InputError as error:
        return origin.failure(f"its answer cannot be read: {error}")
    reports = list(filter(is_report, (*documents, *output.finish())))
    if len(reports) > 1:
        return origin.failure(f"it printed {len(reports)} reports, and the command must print one")
    if output.damaged:
        return origin.failure(DAMAGED)
    return reports[0] if reports else None
