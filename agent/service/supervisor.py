"""The agent's loop. It never touches NVML or a device's files, so no hardware can hang it."""

import gc
import os
import select
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from nodevet.agent.collectors.host import boot_time, read_boot
from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.agent.service import periods
from nodevet.agent.service.crew import Crew
from nodevet.agent.service.hotplug import Hotplug, Plugged
from nodevet.agent.service.identities import Identities
from nodevet.agent.service.judgement import Judgement
from nodevet.agent.service.log_feed import LogFeed
from nodevet.agent.service.pausing import Pause
from nodevet.agent.service.picture import Picture
from nodevet.agent.service.rounds import Timer
from nodevet.agent.service.systemd import Notifier
from nodevet.agent.store.writer import Store
from nodevet.agent.tell.outlets import AgentState, Outlets
from nodevet.checks.phrases import counted
from nodevet.model.errors import InputError
from nodevet.model.events import Kind
from nodevet.model.pci import NVIDIA
from nodevet.rules.service_config import ServiceConfig
from nodevet.rules.settings import Settings

_ERROR, _WARNING, _NOTICE = 3, 4, 5
_JUDGE_GAP_S = 0.4  # However fast the news comes.
_PUT_IN_DOUBT = {
    Kind.AER: {"pci"},
    Kind.FELL_OFF_BUS: {"pci"},
    Kind.DRIVER_LOAD: {"pci", "host"},
    Kind.EDAC: {"edac"},
    Kind.NVME: {"nvme"},
    Kind.NIC_FAILED: {"nic"},
    Kind.NIC_RECOVERED: {"nic"},
}
_REFRESH_GAP_S = 2


class Config(NamedTuple):
    settings: Settings
    service: ServiceConfig


class Supervisor:
    def __init__(
        self, tree: DirectoryTree, database: str, config: Config, reread: Callable[[], Config]
    ) -> None:
        self._signals: list[int] = []
        self._wakeup = self._catch_signals()
        self._tree, self._config, self._reread = tree, config, reread
        self._systemd = Notifier()
        boot, own = next(read_boot(tree)), config.service.agent
        self._store = Store(
            database,
            boot_id=boot.boot_id,
            hostname=boot.hostname,
            interval_s=own.interval_s,
            max_bytes=own.max_db_mib << 20,
        )
        try:
            self._outlets = Outlets(config.service, os.path.dirname(self._store.path))
        except InputError:
            self._store.close()
            raise
        self._pause = Pause(database)
        self._picture = Picture(Identities(self._store))
        self._feed = LogFeed(self._store, boot.boot_id, boot_time(tree))
        self._crew = Crew(tree.root, self._picture, self._feed, self._pause, self._warn)
        self._judgement = Judgement(self._store, self._outlets)
        self._judgement.configure(config.settings, own.clear_after_s)
        self._hotplug: Hotplug | None = None
        self._gauges, self._routine = Timer(own.interval_s), Timer(periods.JUDGE_S)
        self._next_beat = self._judged = self._refreshed = 0.0
        self._tick: float | None = None  # When the readings that we wait for were ordered.
        self._poll_s: float | None = None

    def _catch_signals(self) -> int:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._signals.append(number))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        return reader

    def _warn(self, text: str) -> None:
        self._outlets.log(text, _WARNING)

    def run(self) -> None:
        try:
            self._outlets.log(f"recording to {self._store.path}")
            try:
                self._hotplug = Hotplug()
            except (ImportError, OSError) as error:
                self._warn(f"no hotplug events ({error}); a new device shows within a minute")
            gc.freeze()
            self._systemd.send("READY=1")
            while self._obey_signals():
                self._turn()
        finally:
            self._systemd.send("STOPPING=1")
            self._crew.stop()
            self._feed.settle(float("inf"))
            self._feed.save()
            self._store.close()
            self._outlets.close()

    def _obey_signals(self) -> bool:
        while self._signals:
            if self._signals.pop(0) != signal.SIGHUP:
                return False
            self._systemd.reloading()
            self._reload()
            self._systemd.send("READY=1")
        return True

    def _reload(self) -> None:
        try:
            config = self._reread()
            self._outlets.reload(config.service)
        except InputError as error:
            self._outlets.log(f"the old config stays in force: {error}", _ERROR)
            return
        own = config.service.agent
        if own.db != self._config.service.agent.db:
            self._warn("agent.db takes effect when the agent next starts")
        self._config, self._gauges, self._picture.urgent = config, Timer(own.interval_s), True
        self._store.configure(interval_s=own.interval_s, max_bytes=own.max_db_mib << 20)
        self._judgement.configure(config.settings, own.clear_after_s)
        self._store.mark("reload", time.time())
        self._outlets.log("the config is reloaded", _NOTICE)

    def _turn(self) -> None:
        now = time.monotonic()
        if now >= self._next_beat:
            self._beat(now)
        elif self._crew.is_changing_over:
            self._crew.tend(now)
        self._feed.settle(now)
        self._follow_news(now)
        ticked = self._tick is not None and all(c.asked is None for c in self._crew.children)
        if ticked:
            self._record(now)
        if self._should_judge(now, ticked):
            self._judge(now)
        elif not ticked:
            return self._wait()
        self._publish()
        return self._wait()

    def _beat(self, now: float) -> None:
        if self._tick is not None:  # A worker is late, which must not hold up the other's readings.
            self._record(now)
            self._publish()
        beat_s = min(self._gauges.period_s, periods.BEAT_S)
        self._next_beat = (now // beat_s + 1) * beat_s + 1e-4
        self._systemd.alive(now)
        self._heed_pause()
        self._crew.tend(now)
        self._picture.urgent |= self._judgement.take_acks()
        for notice in self._store.notices():
            self._warn(notice)
        gauges = self._gauges.is_up(now)
        self._crew.order(gauges, beat_s / 2, now)
        self._tick = now if gauges else None

    def _heed_pause(self) -> None:
        until = self._pause.until()
        if (until is not None) == self._crew.paused:
            return
        self._crew.paused, self._judgement.report = until is not None, None
        if until is None:
            self._store.mark("resume", time.time())
            self._outlets.log("resumed", _NOTICE)
            self._picture.refresh |= {"pci", "nic", "host"}
        else:
            ends = f"until {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(until))}"
            self._store.mark("pause", time.time(), ends)
            self._outlets.log(f"paused {ends}", _NOTICE)

    def _follow_news(self, now: float) -> None:
        picture, news = self._picture, self._feed.news
        if news:
            picture.urgent = True
            picture.refresh.update(*(_PUT_IN_DOUBT.get(kind, ()) for kind in news))
            if Kind.DRIVER_LOAD in news:
                self._crew.renew_driver()
            news.clear()
        if picture.refresh and now - self._refreshed >= _REFRESH_GAP_S:
            self._crew.refresh(picture.refresh, now)
            picture.refresh, self._refreshed = set(), now

    def _record(self, now: float) -> None:
        assert self._tick is not None
        self._poll_s, self._tick = now - self._tick, None
        self._picture.snapshot(self._feed.log)  # Brings the labels up to date.
        self._store.record(time.time(), self._picture.samples, self._picture.labels)
        self._feed.save()
        if self._crew.is_settled(now) and not self._crew.paused:
            self._judgement.take_workloads(self._picture.workloads(), time.time(), now)

    def _should_judge(self, now: float, ticked: bool) -> bool:
        waited = self._judgement.tracker.next_look_s
        if (ticked or self._tick is None) and (
            self._routine.is_up(now) or now >= (waited or now + 1)
        ):
            self._picture.urgent = True
        if not self._picture.urgent or self._crew.paused or now - self._judged < _JUDGE_GAP_S:
            return False
        # Both workers' answers together, so that one cause does not look like two.
        asked = (child.asked for child in self._crew.children if child.asked is not None)
        return self._crew.is_settled(now) and all(now - at > _JUDGE_GAP_S for at in asked)

    def _judge(self, now: float) -> None:
        self._picture.urgent, self._judged = False, now
        self._feed.save()
        self._judgement.take_workloads(self._picture.workloads(), time.time(), now)
        self._judgement.judge(self._picture.snapshot(self._feed.log), now)

    def _publish(self) -> None:
        report, problem = self._judgement.report, self._store.problem
        self._outlets.publish(
            snapshot=self._picture.snapshot(self._feed.log),
            report=report,
            incidents=self._judgement.open,
            state=AgentState(paused=self._crew.paused, store_trouble=problem, poll_s=self._poll_s),
        )
        state = "paused" if self._crew.paused else report.verdict.value if report else "starting"
        facts = (
            counted(self._picture.gpu_count, "GPU"),
            counted(len(self._judgement.open), "incident"),
        )
        self._systemd.status(f"{state}: {facts[0]}, {facts[1]} open" + (problem and f"; {problem}"))

    def _wait(self) -> None:
        now = time.monotonic()
        soon = self._crew.is_changing_over or (self._picture.urgent and not self._crew.paused)
        until = min(self._next_beat, self._feed.next_look_s or self._next_beat)
        children = {child.pipe: child for child in self._crew.children if child.pipe is not None}
        watched = [self._wakeup, *children, *([self._hotplug.fileno()] if self._hotplug else ())]
        ready, _, _ = select.select(watched, (), (), max(0, min(until - now, 0.05 if soon else 1)))
        for descriptor in ready:
            if descriptor == self._wakeup:
                os.read(descriptor, 512)
            elif descriptor in children:
                self._crew.receive(children[descriptor], time.monotonic())
            elif self._hotplug:
                for event in self._hotplug.events():
                    self._plugged(event)

    def _plugged(self, event: Plugged) -> None:
        known = self._picture.values.get((event.area, event.name))
        # Under another root, most events are about this machine and not that one.
        if known is None and not self._tree.exists(f"sys{event.path}"):
            return
        self._picture.refresh |= {"pci", event.area}
        if event.action in ("add", "remove"):
            kind = "device-added" if event.action == "add" else "device-removed"
            self._store.mark(kind, time.time(), event.name)
        ours = getattr(known, "vendor", None) == NVIDIA
        if ours or self._tree.exists(f"sys/bus/pci/drivers/nvidia/{event.name}"):
            self._crew.renew_driver()
