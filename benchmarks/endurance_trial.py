"""One agent under trial: the faults that it was given, and an audit of what it made of them."""

import contextlib
import random
import signal
import sqlite3
import time
from collections import Counter
from typing import NamedTuple

import psutil

from benchmarks.agent import UNLOGGED, busy_node
from nodevet.agent.store.acks import acknowledge
from nodevet.agent.store.minute import MOST_TICKS
from nodevet.sim.healthy import UPTIME_S
from tests.rig.agent import Agent, eventually, is_running
from tests.rig.mishaps import Mishaps

FAULT, HARMLESS = 48, 13
FAULTY_GPUS = range(6)  # A harmless Xid beside a fault joins it, so the others get those.
MOST_GROWTH_MB = 5  # For any one process. The soak looks for what is smaller.
PATIENCE_S = 60


class Usage(NamedTuple):
    megabytes: float  # Resident, less what files back: that varies with what else is running.
    files: int


class Result(NamedTuple):
    incidents: int
    lost: int
    extra: int  # Duplicates and false alarms.
    integrity: str
    before: dict[str, Usage]
    after: dict[str, Usage]
    strays: int
    misses: list[str]


class Trial:
    def __init__(self, folder, seed=0):
        self.random = random.Random(seed)
        self.node = node = busy_node(folder)
        self.mishaps = Mishaps(node)
        self.mishaps.env |= UNLOGGED
        config = node.config("[agent]\nclear_after_s = 1")
        self.agent = Agent(node, *config, interval=0.25, env=self.mishaps.env)
        self.agent.db.parent.mkdir()
        self.expected = Counter()  # Incidents, by rule and device.
        self.xids = Counter()
        self.misses, self.notes = [], []
        self.cleanup = contextlib.ExitStack()
        self.guests = {}  # Other processes to weigh, by name.
        self.before, self._seen, self.orphans, self._acknowledged = {}, {}, [], set()
        self._sequence, self._booted = 1000, time.monotonic() - UPTIME_S

    def log(self, *lines):
        stamp = round((time.monotonic() - self._booted) * 1e6)
        records = (f"4,{self._sequence + n},{stamp},-;{line}\n" for n, line in enumerate(lines))
        with open(self.node.root / "dev/kmsg", "a") as log:
            log.write("".join(records))
        self._sequence += len(lines)

    def xid(self, gpu, code, times=1):
        card = self.node.address(gpu)[:-2]
        self.log(*[f"NVRM: Xid (PCI:{card}): {code}, pid={self._sequence}, name=python3"] * times)
        self.xids[code] += times

    def fault(self, gpu):
        self.xid(gpu, FAULT)
        self.expected["xid.fault", f"GPU {gpu}"] += 1

    def change(self, part, **values):
        self.node.files["dev/kmsg"] = (self.node.root / "dev/kmsg").read_text()
        self.node.set(part, **values).update()

    def drop_port(self, number):
        self.change(f"nic mlx5_{number} port 1", state="Down")
        self.expected["ib.port-down", f"mlx5_{number}"] += 1

    def churn(self):
        """Takes one GPU a step round: a fault, an ack of its incident, and a new fault."""
        gpu = self.random.choice(FAULTY_GPUS)
        own = [each for each in self.incidents() if self._name(each) == ("xid.fault", f"GPU {gpu}")]
        self.xid(7, HARMLESS, self.random.randrange(1, 20))
        if len(own) < self.expected["xid.fault", f"GPU {gpu}"]:
            return
        if not own or "closed" in own[-1]:
            self.fault(gpu)
        elif own[-1]["id"] not in self._acknowledged:
            self.acknowledge(own[-1]["id"])

    def acknowledge(self, number):
        acknowledge(str(self.agent.db), number, "", time.time() + self.mishaps.clock_s)
        self._acknowledged.add(number)

    def incidents(self):
        incidents = self.agent.incidents()
        for each in incidents:
            self._seen.setdefault(each["id"], (each["key"], each["opened"]))
        return incidents

    def _name(self, incident):
        """While the driver is away, a GPU goes by its address."""
        device = incident["finding"]["subject"]["device"]
        numbers = {f"GPU {self.node.address(n)}": f"GPU {n}" for n in range(8)}
        return incident["finding"]["rule"], numbers.get(device, device)

    def wait(self, probe, what):
        """A wait in vain is a miss, and the trial goes on."""
        try:
            return eventually(
                lambda: self.agent.process.poll() is not None or probe(), patience_s=PATIENCE_S
            )
        except AssertionError:
            self.misses.append(f"waited in vain for {what}")

    def wait_for_log(self, words, since):
        self.wait(lambda: words in self.agent.log[since:], f"'{words}' in the agent's log")

    def catch_up(self):
        def done():
            found = Counter(map(self._name, self.incidents()))
            return not (self.expected - found or self.xids - Counter(self.agent.xids()))

        self.wait(done, "the database to hold every fault")

    def kill(self):
        if self.agent.process.poll() is not None:
            self.misses.append(f"the agent ended by itself: {self.agent.log[-300:]}")
            return
        self.agent.process.send_signal(signal.SIGSTOP)  # Or it might start a worker unseen.
        self.orphans += psutil.Process(self.agent.process.pid).children(recursive=True)
        self.agent.stop(signal.SIGKILL)

    def begin(self, warm=False):
        """What is loaded for the first incident is no leak, so the weighing comes after one.

        Nor is the buffer of samples, which `warm` lets fill first.
        """
        self.agent.__enter__()
        self.fault(0)
        self.catch_up()
        if warm:
            full = "select 1 from blocks where span = 60 and ticks = ?"
            self.wait(lambda: self.agent.query(full, MOST_TICKS), "a full block of samples")
        self.weigh()

    def weigh(self):
        self.before = self._usage()

    def _processes(self):
        main = psutil.Process(self.agent.process.pid)
        workers = {kind: found for kind in ("nvml", "sysfs") for found in self.agent.workers(kind)}
        return {"agent": main, **workers, **self.guests}

    def _usage(self):
        """The least of several looks, since each read holds a file for a moment."""
        self.wait(lambda: {"nvml", "sysfs"} <= set(self._processes()), "both workers")
        since = time.time() + self.mishaps.clock_s
        sampled = "select 1 from samples where metric = 'gpu.power_w' and time between ? and ?"
        self.wait(lambda: self.agent.query(sampled, since, since + 600), "a new sample")
        looks = {}
        for _ in range(10):
            for name, process in self._processes().items():
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_info()
                    look = (memory.rss - memory.shared) / 1e6, process.num_fds()
                    looks.setdefault(name, []).append(look)
            time.sleep(0.05)
        return {name: Usage(*map(min, zip(*each, strict=True))) for name, each in looks.items()}

    def _strays(self):
        """Workers that have outlived their agent, and children, alive or not, that do no work."""
        family = psutil.Process(self.agent.process.pid).children(recursive=True)
        return {*filter(is_running, self.orphans), *family} - {*self._processes().values()}

    def audit(self):
        self.catch_up()
        after, strays = {}, set()
        if self.agent.process.poll() is None:
            after, strays = self._usage(), self._strays()
            time.sleep(0.5)
            strays &= self._strays()
            self.agent.stop()
        misses = self.misses
        if self.agent.process.returncode or "Traceback" in self.agent.log:
            misses.append(f"the agent failed: {self.agent.log[-600:]}")
        integrity = self._integrity()
        incidents = self.agent.incidents() if integrity == "ok" else []
        found = Counter(map(self._name, incidents))
        lost, extra = self.expected - found, found - self.expected
        kept = {each["id"]: (each["key"], each["opened"]) for each in incidents}
        rewritten = [number for number, was in self._seen.items() if kept.get(number) != was]
        backwards = [i["id"] for i in incidents if i.get("closed", i["opened"]) < i["opened"]]
        xids = self.agent.xids() if integrity == "ok" else {}
        checks = {
            f"lost: {dict(lost)}": lost,
            f"duplicated or false: {dict(extra)}": extra,
            f"stored once, and then gone or overwritten: incidents {rewritten}": rewritten,
            f"closed before they opened: incidents {backwards}": backwards,
            f"Xids stored {xids}, but logged {dict(self.xids)}": xids != dict(self.xids),
            f"integrity_check: {integrity}": integrity != "ok",
            f"stray or zombie processes: {sorted(each.pid for each in strays)}": strays,
        }
        misses += [words for words, failed in checks.items() if failed]
        misses += _growth(self.before, after)
        counts = self.expected.total(), max(lost.total(), len(rewritten)), extra.total()
        return Result(*counts, integrity, self.before, after, len(strays), misses)

    def _integrity(self):
        if aside := list(self.agent.db.parent.glob("*.corrupt-*")):
            return f"set aside as {aside[0].name}"
        try:
            return (self.agent.query("pragma integrity_check(1)") or [("no database",)])[0][0]
        except sqlite3.DatabaseError as error:
            return str(error)

    def close(self):
        if self.agent.process is not None and self.agent.process.poll() is None:
            self.agent.stop(signal.SIGKILL)
        self.cleanup.close()


def _growth(before, after):
    for name, was in before.items():
        if (now := after.get(name)) is None:
            yield f"{name} is no longer running"
            continue
        if now.megabytes > was.megabytes + MOST_GROWTH_MB:
            yield f"{name} grew from {was.megabytes:.1f} to {now.megabytes:.1f} MB"
        if now.files > was.files:
            yield f"{name} went from {was.files} to {now.files} open files"
