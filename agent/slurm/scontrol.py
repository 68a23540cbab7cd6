"""Reads and changes one node's state in Slurm."""

import os
import re
import subprocess
import time
from typing import NamedTuple

from nodevet.agent.trusted_programs import find_program
from nodevet.model.errors import InputError
from nodevet.rules.service_config import SlurmConfig
from nodevet.rules.trusted_paths import require_trusted

SLURM_USER = "slurm"  # It often owns Slurm's files, and can start any job as root anyway.
_LEAST_S = 1.0
_STATE = re.compile(r"^ {3}State=(\S+)", re.MULTILINE)
_REASON = re.compile(r"^ {3}Reason=(.*)((?:\n {4}.*)*)", re.MULTILINE)
_STAMP = re.compile(r" \[[^\[\]@]*@[^\[\]]*\]$")
# In any other state, such as a pending reboot or a maintenance window, someone has plans for it.
_ORDINARY = {"IDLE", "ALLOCATED", "MIXED", "COMPLETING", "PLANNED", "RESERVED", "CLOUD"}
_ORDINARY |= {"DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "BLOCKED", "DRAIN"}


class SlurmError(Exception):
    pass


class NodeState(NamedTuple):
    flags: frozenset[str]
    reason: str
    stamp: str  # Who set the reason, and when.

    @property
    def drained(self) -> bool:
        return "DRAIN" in self.flags

    @property
    def stays_out(self) -> bool:
        """A node is also down while Slurm reboots it, and then takes jobs again."""
        is_down = "DOWN" in self.flags and "REBOOT_ISSUED" not in self.flags
        return self.drained or is_down or "FAIL" in self.flags

    @property
    def unusual(self) -> list[str]:
        return sorted(self.flags - _ORDINARY)


class Scontrol(NamedTuple):
    node: str
    config: SlurmConfig
    deadline: float  # On the monotonic clock.

    def state(self) -> NodeState:
        text = self._run("show", "node", self.node)
        names = re.findall(r"^NodeName=(\S+)", text, re.MULTILINE)
        state, reason = _STATE.search(text), _REASON.search(text)
        if names != [self.node] or state is None:
            raise SlurmError(f"scontrol show node did not give the state of {self.node} alone")
        first, rest = reason.groups() if reason else ("", "")
        words = _STAMP.sub("", first.rstrip())
        rest = re.sub(r"\n {4,10}", "\n", rest)  # scontrol's own indent.
        return NodeState(frozenset(state[1].split("+")), words + rest, first[len(words) :])

    def drain(self, reason: str) -> None:
        self._run("update", f"NodeName={self.node}", "State=DRAIN", f"Reason={reason}")

    def undrain(self) -> None:
        """Not RESUME, which would also revive a node that is down."""
        self._run("update", f"NodeName={self.node}", "State=UNDRAIN")

    def _program(self) -> str:
        try:
            if self.config.slurm_conf:  # It names the plugins that scontrol loads.
                require_trusted(self.config.slurm_conf, "slurm.slurm_conf", also=SLURM_USER)
            program = find_program(self.config.scontrol, also=SLURM_USER)
        except InputError as error:
            raise SlurmError(str(error)) from None
        if program is None:
            raise FileNotFoundError(0, "there is no such program")
        return program

    def _run(self, *arguments: str) -> str:
        name, limit_s = f"scontrol {arguments[0]}", max(self.deadline - time.monotonic(), _LEAST_S)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SCONTROL_")}
        if self.config.slurm_conf:
            environment["SLURM_CONF"] = self.config.slurm_conf
        try:
            result = subprocess.run(
                [self._program(), *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                env=environment,
                timeout=limit_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{name} did not answer in {limit_s:.0f} s") from None
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            advice = "set slurm.scontrol to its full path"
            raise SlurmError(f"cannot run {self.config.scontrol}: {why}; {advice}") from None
        if result.returncode:
            said = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2][:200]
            raise SlurmError(f"{name} failed: {said or f'exit code {result.returncode}'}")
        return result.stdout
