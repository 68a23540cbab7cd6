"""Reads the node through the agent's own workers, where no agent is running."""

import getpass
import os
import select
import threading
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nodevet.agent.collectors.host import boot_time
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service import periods
from nodevet.agent.service.crew import Crew
from nodevet.agent.service.identities import Identities
from nodevet.agent.service.log_feed import LogFeed
from nodevet.agent.service.picture import Picture
from nodevet.agent.service.rounds import Timer
from nodevet.agent.store.incident_rows import Ack
from nodevet.model.errors import InputError
from nodevet.model.events import Kind
from nodevet.model.metrics import Series
from nodevet.rules.settings import Settings
from nodevet.tui.feed import Frame, Points
from nodevet.tui.feeds.notebook import NeverPaused, Notebook, Silence
from nodevet.tui.ring import Ring

_JUDGE_GAP_S = 0.4
_REFRESH_GAP_S = 2
_STALE_S = 4
_DOUBTED_AFTER_NEWS = ("pci", "host", "edac", "nvme", "nic")


class PollingFeed:
    """Its thread never touches NVML or a device's files, so no hardware can hang it."""

    name = "polling"
    live = True

    def __init__(
        self, tree: DirectoryTree, settings: Settings, clear_after_s: float, note: str = ""
    ) -> None:
        self._settings, self._clear_after_s, self._note = settings, clear_after_s, note
        self._notebook, self._ring, self._lock = Notebook(), Ring(), threading.Lock()
        self._picture = Picture(Identities(self._notebook))
        self._log = LogFeed(self._notebook, None, boot_time(tree))
        self._crew = Crew(tree.root, self._picture, self._log, NeverPaused(), self._warn)
        self._warning = self._failure = ""
        self._recorded: float | None = None
        self._judged = threading.Event()
        self._stopping = False
        self._wake, self._waker = os.pipe()
        self._crew.tend(time.monotonic())  # The workers start up while the screen does.
        self._thread = threading.Thread(target=self._run, name="polling", daemon=True)
        self._thread.start()

    def _warn(self, text: str) -> None:
        self._warning = text

    def frame(self, at: float | None = None) -> Frame:
        if self._recorded is None:
            self._judged.wait(0.2)
        if self._failure or self._recorded is None:
            raise InputError(self._failure or self._warning or "Reading the node…")
        with self._lock:
            frame = self._ring.frame(at, tuple(self._notebook.incidents.values()))
        silent_s = time.monotonic() - self._recorded
        stale = f"nothing has been read for {silent_s:.0f} s" if silent_s > _STALE_S else ""
        return replace(frame, note=self._note, stale=stale if at is None else "")

    def series(self, wanted: Sequence[Series], since: float, until: float) -> dict[Series, Points]:
        with self._lock:
            return self._ring.series(wanted, since, until)

    def acknowledge(self, incident: int, note: str) -> None:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = f"uid {os.geteuid()}"
        self._judged.clear()
        self._notebook.acks.append(Ack(incident, time.time(), user, note))
        os.write(self._waker, b".")
        self._judged.wait(2)

    def close(self) -> None:
        if not self._stopping:
            self._stopping = True
            os.write(self._waker, b".")
            self._thread.join(1)

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            self._failure = f"nodevet itself failed: {error!a}"
        finally:
            self._crew.stop()

    def _watch(self) -> None:
        from nodevet.agent.service.judgement import Judgement  # The checks are slow to import.

        crew, picture = self._crew, self._picture
        judgement = Judgement(self._notebook, Silence())
        judgement.configure(self._settings, self._clear_after_s)
        beat, routine, refresh = (
            Timer(periods.BEAT_S),
            Timer(periods.JUDGE_S),
            Timer(_REFRESH_GAP_S),
        )
        ordered: float | None = None
        judged = 0.0
        self._listen(0)
        while not self._stopping:
            now = time.monotonic()
            if beat.is_up(now):
                crew.tend(now)
                crew.order(True, periods.BEAT_S / 2, now)
                ordered = now
            self._log.settle(now)
            self._follow_log()
            if picture.refresh and refresh.is_up(now):
                crew.refresh(picture.refresh, now)
                picture.refresh = set()
            waited = judgement.tracker.next_look_s
            picture.urgent |= (
                judgement.take_acks() or routine.is_up(now) or now >= (waited or now + 1)
            )
            # Both workers' answers together, so that one cause does not look like two.
            asked = [child.asked for child in crew.children if child.asked is not None]
            answered = all(now - at > periods.BEAT_S * 0.7 for at in asked)
            judging = picture.urgent and now - judged >= _JUDGE_GAP_S
            if answered and crew.is_settled(now) and (judging or ordered is not None):
                snapshot, workloads = picture.snapshot(self._log.log), picture.workloads()
                if ordered is not None:
                    self._notebook.record(snapshot.time or 0, picture.samples)
                judgement.take_workloads(workloads, snapshot.time or 0, now)
                if judging:
                    picture.urgent, judged = False, now
                    self._log.save()
                    judgement.judge(snapshot, now)
                if judgement.report is not None:
                    with self._lock:
                        self._ring.add(
                            snapshot, judgement.report, tuple(workloads), picture.samples
                        )
                    self._recorded = now
                    if judging:
                        self._judged.set()
                ordered = None
            soon = picture.urgent or ordered is not None or self._log.next_look_s
            self._listen(0.1 if soon else periods.BEAT_S - time.monotonic() % periods.BEAT_S)

    def _follow_log(self) -> None:
        if news := self._log.news:
            self._picture.urgent = True
            if news != {Kind.XID}:  # These come in storms, and say nothing of sysfs.
                self._picture.refresh.update(_DOUBTED_AFTER_NEWS)
            if Kind.DRIVER_LOAD in news:
                self._crew.renew_driver()
            news.clear()

    def _listen(self, seconds: float) -> None:
        children = {child.pipe: child for child in self._crew.children if child.pipe is not None}
        for descriptor in select.select([self._wake, *children], (), (), seconds)[0]:
            if descriptor == self._wake:
                os.read(descriptor, 512)
            else:
                self._crew.receive(children[descriptor], time.monotonic())
