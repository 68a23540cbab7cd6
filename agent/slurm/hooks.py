"""Decides what each of Slurm's and NHC's calls does about the node."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from nodevet.agent.slurm import reason
from nodevet.agent.slurm.log import ERROR, WARNING, Log
from nodevet.agent.slurm.look import Look
from nodevet.agent.slurm.memory import JobStart, Memory, Recovery
from nodevet.agent.slurm.scontrol import Scontrol, SlurmError
from nodevet.checks.phrases import duration
from nodevet.model.findings import Verdict
from nodevet.report.as_line import fit

_WOULD = "log only: would"


class Hooks:
    """`look` is None while the agent is paused for maintenance."""

    def __init__(self, look: Look | None, slurm: Scontrol, memory: Memory, log: Log) -> None:
        self._look, self._slurm, self._memory, self._log = look, slurm, memory, log
        self._config = slurm.config
        self._verdict = look.report.verdict if look else Verdict.UNKNOWN
        self._known = memory.recovery(look.snapshot.boot_id if look else None)
        self._healthy = self._verdict in (Verdict.PASS, Verdict.WARN)
        self._line = "" if look is None or self._healthy else reason.fault_line(look.report)
        self._unfit = self._verdict is Verdict.FAIL or bool(
            self._line and self._config.drain_unknown
        )

    def healthcheck(self) -> None:
        self._allow_for_start_up()
        self._note_trouble()
        if self._unfit:
            self._drain()
        elif self._healthy and self._config.resume:
            try:
                self._resume()
            except SlurmError as error:
                self._log.say(f"cannot tell whether to resume the node: {error}", WARNING)

    def prolog(self, job: str | None) -> bool:
        """Whether the job must not start here."""
        self._note_trouble()
        if self._unfit:
            self._drain("refuse the job and " if self._config.log_only else "refused the job and ")
        if job and self._look and self._config.tell_owner:
            found = reason.failures(self._look.report)
            faults = frozenset((each.rule, each.subject.device) for each in found)
            judged = self._verdict is not Verdict.UNKNOWN
            self._memory.begin_job(job, JobStart(time.time(), faults if judged else None))
        return self._unfit and not self._config.log_only

    def epilog(self, job: str | None, environment: Mapping[str, str]) -> bool:
        """Whether Slurm must drain the node itself, since we could not."""
        self._note_trouble()
        stuck = self._unfit and not self._drain()
        start = self._memory.end_job(job) if job else None
        if job and self._look and self._config.tell_owner:
            self._tell_owner(self._look, job, start, environment)
        return stuck

    def nhc(self) -> str | None:
        """The message to fail with. NHC resumes a node at its first pass, so none comes early."""
        self._allow_for_start_up()
        if self._config.log_only:
            if self._line:
                self._log.say(f"{_WOULD} fail: {self._line}" if self._unfit else self._line)
            return None
        self._note_trouble()
        if self._unfit:
            return self._line
        if not (line := self._known.line):
            return None
        obstacle = self._obstacle("", line) if self._healthy else "the node could not be judged"
        if obstacle:
            return fit(f"{line}; held: {obstacle}", 400)
        self._note_resumed(line)
        return None

    def _allow_for_start_up(self) -> None:
        """slurmd runs the health check as it starts, which can be before the links are up."""
        if self._unfit and self._look and self._look.may_be_starting_up:
            self._unfit, self._line = False, f"not yet a fault, so soon after boot: {self._line}"

    def _note_trouble(self) -> None:
        if self._healthy:
            return
        known = replace(self._known, healthy_since=None)
        if self._unfit and self._look and not self._config.log_only:
            rules = {finding.rule for finding in reason.failures(self._look.report)}
            if rules or not known.line:
                known = replace(known, line=self._line, failed_in_boot=known.boot)
            known = replace(known, rules=known.rules | rules)
        elif not self._unfit:
            self._log.say(self._line or "not checked: the agent is paused", WARNING)
        self._keep(known)

    def _keep(self, known: Recovery) -> bool:
        kept = known == self._known or self._memory.keep(known)
        self._known = known
        return kept

    def _drain(self, also: str = "") -> bool:
        """Whether all is as it should be. A reason that cannot be read is left alone."""
        if self._config.log_only:
            self._log.say(f"{_WOULD} {also}drain the node: {self._line}", ERROR)
            return True
        try:
            done = self._drain_unless_held()
        except SlurmError as error:
            self._log.say(f"{also}could not drain the node ({error}): {self._line}", ERROR)
            return False
        self._log.say(f"{also}{done}: {self._line}", ERROR)
        return True

    def _drain_unless_held(self) -> str:
        state = self._slurm.state()
        ours = reason.our_line(state.reason)
        if ours is None and (reason.without_slurms_notes(state.reason) or state.drained):
            if state.stays_out:
                return f"left the node as it is, with the reason '{state.reason[:100]}'"
            # That of a reboot, or one that Slurm 24.11 has left on a node that was resumed.
            self._slurm.drain(reason.added_to(state.reason, self._line))
            return f"drained the node, and kept the reason '{state.reason[:100]}'"
        no_news = self._verdict is Verdict.UNKNOWN or reason.is_same_fault(ours or "", self._line)
        if state.drained and no_news:
            return "kept the node drained"
        self._slurm.drain(reason.as_reason(self._line))
        return "drained the node"

    def _resume(self) -> None:
        state = self._slurm.state()
        if not state.drained:  # Someone has answered for whatever was wrong.
            self._keep(Recovery(boot=self._known.boot, resumes=self._known.resumes))
            return
        if (line := reason.our_line(state.reason)) is None:
            return
        obstacle = self._obstacle(state.reason + state.stamp, line)
        if not obstacle and state.unusual:
            obstacle = f"Slurm has it as {'+'.join(state.unusual)}"
        if obstacle:
            self._log.say(f"not resuming the node: {obstacle}")
        elif self._config.log_only:
            self._log.say(f"{_WOULD} resume the node")
        else:
            self._slurm.undrain()
            self._note_resumed(line)

    def _obstacle(self, drain: str, line: str) -> str | None:
        """Counts this pass towards a healthy spell, and says why that is not yet enough."""
        assert self._look is not None
        known, now = self._known, time.clock_gettime(time.CLOCK_BOOTTIME)
        rules = known.rules | set(filter(None, [reason.rule_of(line)]))
        if doubt := self._look.unproven(rules, known.failed_in_boot):
            self._keep(replace(known, healthy_since=None))
            return doubt
        if known.resumes >= self._config.max_resumes:
            return f"it has failed again after {known.resumes} resume(s) in this boot"
        if known.healthy_since is None or known.drain != drain:
            self._keep(replace(known, healthy_since=now, drain=drain))
            return "this is its first pass"
        spell_s = min(now - known.healthy_since, self._look.since_last_failure_s())
        if spell_s < self._config.resume_after_s:
            needed = duration(self._config.resume_after_s)
            return f"it has been healthy for {duration(max(spell_s, 0))} of {needed}"
        return None

    def _note_resumed(self, line: str) -> None:
        self._keep(Recovery(boot=self._known.boot, resumes=self._known.resumes + 1))
        self._log.say(f"put the node back in service; it has stayed healthy since: {line}")

    def _tell_owner(
        self, look: Look, job: str, start: JobStart | None, environment: Mapping[str, str]
    ) -> None:
        if not (look.incidents or reason.failures(look.report)):
            return
        from nodevet.agent.slurm.delivery import deliver
        from nodevet.agent.slurm.note import note_for

        if not (note := note_for(look, job, self._slurm.node, start, environment)):
            return
        if self._config.log_only:
            self._log.say(f"{_WOULD} tell the job's owner")
            return
        self._log.say(deliver(note, job, self._slurm.node, environment, self._slurm.deadline))
