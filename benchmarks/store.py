"""The database's size, writes, read times and memory, on 8 GPUs, 144 NVLinks and 8 ports.

    python -m benchmarks.store [--quick] [--keep DIR]

All goes through the real writer, on a clock that is wound forward. Three months of seconds would
take hours, so only the samples that are still there as seconds at the end are taken at 1 s: the
last 25 hours, and the ten minutes around each incident. Before that the writer gets two ticks in
each ten minutes (the last week) or each hour (the rest). That leaves the same roll-up rows, of the
same width, as a tick a second would. The traffic is random, and never idle.
"""

import argparse
import contextlib
import os
import random
import sqlite3
import statistics
import tempfile
import time

import psutil

from nodevet.agent.simulated import simulate
from nodevet.agent.store.reader import open_reader
from nodevet.agent.store.recent import read_history
from nodevet.agent.store.writer import Store
from nodevet.checks.engine import judge
from nodevet.model.findings import Action, Finding, Severity, Subject
from nodevet.model.history import Incident
from nodevet.model.metrics import device_labels, samples_of
from nodevet.rules.settings import Settings

HOUR, DAY = 3600, 86400
INCIDENT_EVERY_DAYS = 2
_GAUGES = {
    "gpu.temperature_c": (60, 80),
    "gpu.memory_temperature_c": (65, 85),
    "gpu.sm_clock_mhz": (1600, 1980),
    "gpu.utilization_percent": (70, 100),
    "gpu.memory_used_bytes": (60 << 30, 79 << 30),
    "host.memory_available_bytes": (500 << 30, 900 << 30),
}
_MOST_A_SECOND = {  # And the unit that the hardware counts in.
    "nvlink.sent_bytes": (25e9, 1024),
    "nvlink.received_bytes": (25e9, 1024),
    "ib.sent_bytes": (50e9, 4),
    "ib.received_bytes": (50e9, 4),
    "ib.transmit_wait": (1e6, 1),
}


class BusyNode:
    def __init__(self, path, start):
        self.snapshot = simulate("hgx-h100", start)
        self.report = judge(self.snapshot, Settings())
        self.labels, self.samples = device_labels(self.snapshot), samples_of(self.snapshot)
        self.counters = [s for s in self.samples if s.metric in _MOST_A_SECOND]
        self.gauges = [s for s in self.samples if s.metric in (*_GAUGES, "gpu.power_w")]
        draw = random.Random(1)
        # Drawn ahead, so that the benchmark's time goes to the store.
        self.steps = [[_step(s, draw) for s in self.counters] for _ in range(499)]
        self.levels = [[_level(s, draw) for s in self.gauges] for _ in range(499)]
        self.totals = [1 << 50] * len(self.counters)
        self.store = Store(path, boot_id="boot", hostname="bench", now=start)
        self.now, self.ticks, self.cpu_s = start, 0, 0.0

    def tick(self, now):
        seconds, self.now, self.ticks = round(now - self.now), now, self.ticks + 1
        steps = self.steps[self.ticks % 499]
        self.totals = [t + step * seconds for t, step in zip(self.totals, steps, strict=True)]
        self.samples.update(zip(self.counters, self.totals, strict=True))
        self.samples.update(zip(self.gauges, self.levels[self.ticks % 499], strict=True))
        began = time.thread_time()
        self.store.record(now, self.samples, self.labels, now)
        self.cpu_s += time.thread_time() - began

    def each_second(self, start, seconds, as_agent=False):
        for second in range(seconds):
            self.tick(start + second)
            began = time.thread_time()
            if as_agent:
                self.store.new_acks()
                self.store.history()
            if as_agent or second % 600 == 0:
                self.store.save_state(self.snapshot, self.report)
            self.cpu_s += time.thread_time() - began

    def incident(self, start):
        self.each_second(start, 300)
        finding = Finding(
            rule="nvlink.down",
            severity=Severity.FAIL,
            subject=Subject("GPU 3"),
            summary="a link is down",
            evidence=(),
            action=Action.RESET_GPU,
            advice="reset it",
        )
        times = {"opened": self.now, "last_seen": self.now, "closed": self.now + 60}
        number = self.store.next_incident_id
        self.store.save_incidents([Incident(id=number, key="", part="", finding=finding, **times)])
        self.each_second(start + 300, 360)


def _step(series, draw):
    most, unit = _MOST_A_SECOND[series.metric]
    return int(draw.uniform(0.2, 1) * most / unit) * unit


def _level(series, draw):
    if series.metric == "gpu.power_w":
        return round(draw.uniform(400, 700), 3)
    low, high = _GAUGES[series.metric]
    return draw.randrange(low, high, 4096 if high > 1 << 20 else 1)


def _megabytes(path):
    return sum(os.path.getsize(path + suffix) for suffix in ("", "-wal", "-shm")) / 1e6


def _memory_mb():
    return psutil.Process().memory_full_info().pss / 1e6


def _timed_ms(action):
    took = []
    for _ in range(5):
        began, cpu = time.perf_counter(), time.process_time()
        result = action()
        took.append((time.perf_counter() - began, time.process_time() - cpu))
    wall, cpu = (1000 * statistics.median(each) for each in zip(*took, strict=True))
    return result, f"{wall:.0f} ms ({cpu:.0f} ms of CPU)"


def fill(node, start, end, seconds_from):
    node.store.configure(interval_s=HOUR, max_bytes=700 << 20)
    memory = []
    for hour in range(int(start), int(seconds_from), HOUR):
        last_week = hour >= end - 8 * DAY
        first = hour
        if (hour - start) % (INCIDENT_EVERY_DAYS * DAY) == 12 * HOUR:
            node.incident(hour)
            first += 1200
        for moment in range(first, hour + HOUR, 600) if last_week else (hour + HOUR - 600,):
            node.tick(moment + 598)
            node.tick(moment + 599)
            node.store.save_state(node.snapshot, node.report)
        if last_week and (hour - start) % DAY == 0:
            memory.append(_memory_mb())
    return memory


def show_what_is_left(path, end, node):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        for span, name in ((3600, "hourly"), (600, "ten-minute")):
            [(oldest,)] = db.execute("select min(first_time) from blocks where span = ?", (span,))
            print(f"{name} roll-ups reach back {(end - oldest) / DAY:.1f} days")
        [(whole, incidents)] = db.execute(
            "select total((select sum(ticks) from blocks where span = 60"
            " and last_time >= opened - 299 and first_time <= opened + 300) >= 600), count(*)"
            " from incidents where opened > ?",
            (end - 90 * DAY,),
        )
        print(f"incidents with all their ten minutes: {whole:.0f} of {incidents}")
        series = node.counters[0]
        sql = "select count(value) from samples where metric = ? and device_id = ? and part = ?"
        rows, took = _timed_ms(lambda: db.execute(sql, series).fetchone()[0])
        print(f"one series through the samples view: {rows:,} rows in {took}")

    def read_day():
        with open_reader(path) as reader:
            [listed] = (each for each in reader.series() if each.series == series)
            return reader.tracks(end - DAY, end).read(listed)

    track, took = _timed_ms(read_day)
    print(f"a day of one series: {len(track.samples):,} samples in {took}; target 200 ms")
    history, took = _timed_ms(lambda: read_history(path, end))
    print(f"the history for a check: {sum(map(len, history.buckets.values())):,} buckets in {took}")


def run(folder, days, hours_of_seconds):
    path = os.path.join(folder, "nodevet.db")
    end = int(time.time() // HOUR * HOUR)
    start, seconds_from = end - days * DAY, end - hours_of_seconds * HOUR
    node = BusyNode(path, start)
    moving = len(node.counters) + len(node.gauges)
    print(f"{len(node.samples):,} series, of which {moving} move on every tick; {days} days")
    memory = fill(node, start, end, seconds_from)
    print("PSS on each day of the last week:", ", ".join(f"{mb:.1f}" for mb in memory), "MB")

    node.store.configure(interval_s=1, max_bytes=700 << 20)
    memory, largest = [], 0.0
    for hour in range(seconds_from, end - HOUR, HOUR):
        node.each_second(hour, HOUR)
        memory.append(_memory_mb())
        largest = max(largest, _megabytes(path))
    print("PSS in the hours at 1 s:", ", ".join(f"{mb:.1f}" for mb in memory[::4]), "MB")

    # The last hour is the measure. The log is synced after each commit, as it is in real time.
    node.cpu_s, written = 0.0, psutil.Process().io_counters().write_bytes
    with open(f"{path}-wal", "rb") as log:
        for moment in range(end - HOUR, end, 5):
            node.each_second(moment, 5, as_agent=True)
            os.fdatasync(log)
    written = psutil.Process().io_counters().write_bytes - written
    assert not node.store.problem, node.store.problem
    print(f"CPU: {node.cpu_s / HOUR * 1000:.2f} ms a tick, with history(), acks and states")
    print(f"written: {written * 24 / 1e9:.2f} GB a day; target 3 GB")
    print(f"size: {max(largest, _megabytes(path)):.0f} MB with its log; target 750 MB")
    show_what_is_left(path, end, node)
    node.store.close(end)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="one day, with two hours of seconds")
    parser.add_argument("--keep", metavar="DIR", help="leave the database in this empty folder")
    options = parser.parse_args()
    # Not in /tmp, which may be in memory, where nothing counts as written.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        run(options.keep or folder, *((1, 2) if options.quick else (91, 25)))


if __name__ == "__main__":
    main()
