"""What the agent is put through. `size` is 1 for the whole of it."""

import contextlib
import ctypes
import json
import math
import os
import struct
import subprocess
import sys
import time

import psutil

from benchmarks.agent import send_traffic
from benchmarks.dashboard import Terminal
from benchmarks.endurance_trial import FAULT, HARMLESS
from tests.rig import command
from tests.rig.agent import eventually

DAY = 86400
DRIVER_LOAD = "NVRM: loading NVIDIA UNIX Kernel Module  570.86.15"
MOST_BYTES_A_SAMPLE = 16  # The smallest Python object takes twice that.
HEAP_NOISE_BYTES = 150_000
_DRIVER_NOT_LOADED = "9"
_CLONE_NEWNS = 0x20000
# The installed command, but for its floor under --interval.
_HURRIED = (
    "import sys, nodevet.cli.agent as a, nodevet.cli.main as m;"
    "a._INTERVALS_S = (0, 1); del sys.argv[0]; m.main()"
)


def _busy(trial, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        trial.churn()
        time.sleep(max(0, min(0.15, until - time.monotonic())))


def kills(trial, size):
    """Half strike at any time in the start, and half in the second after the first judgement."""
    trial.begin()
    trial.drop_port(2)
    count, start_s = math.ceil(200 * size), 1.0
    for number in range(count):
        trial.kill()
        trial.churn()
        began = time.monotonic()
        if number % 2:
            trial.agent.start()
        else:
            trial.agent.__enter__()
            start_s = time.monotonic() - began
        _busy(trial, trial.random.uniform(0, start_s if number % 2 else 1))
    trial.kill()
    trial.agent.__enter__()
    trial.notes.append(f"{count + 1} kills")


def _small_disk(trial):
    """In a mount namespace of this process's own, so that nothing outlives it."""
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS):
        raise PermissionError("mounting a small disk needs root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    folder = trial.agent.db.parent
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=755", "tmpfs", folder], check=True)
    trial.cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    return folder


def _without_a_disk(trial, since, gpu, port, seconds):
    """A fault that stays, and one that has come and gone before it can be written."""
    trial.wait_for_log("still watching", since)
    trial.fault(gpu)
    trial.drop_port(port)
    trial.wait_for_log(f"GPU {gpu}", since)
    trial.wait_for_log(f"mlx5_{port}", since)
    trial.change(f"nic mlx5_{port} port 1", state="Active")
    for _ in range(math.ceil(seconds * 10)):
        trial.xid(7, HARMLESS, 10)
        time.sleep(0.1)


def full_disk(trial, size):
    """It fills under the agent. Then it fills again, and the agent is killed and started on it."""
    folder = _small_disk(trial)
    trial.begin()
    for gpu, restart in ((1, False), (2, True)):
        since = len(trial.agent.log)
        with open(folder / "ballast", "wb", buffering=0) as ballast:

            def is_told(since=since, ballast=ballast):
                with contextlib.suppress(OSError):
                    ballast.write(bytes(24 << 20))
                return "the disk is full" in trial.agent.log[since:]

            trial.wait(is_told, "the agent to say that the disk is full")
        if restart:
            trial.fault(3)
            trial.wait_for_log("GPU 3", since)
            trial.kill()
            trial.agent.start()
        _without_a_disk(trial, since, gpu, gpu, 8 * size)
        (folder / "ballast").unlink()
        trial.catch_up()


def read_only_disk(trial, size):
    """It turns read-only under the agent. Then the agent starts on one that is mounted so."""
    folder = _small_disk(trial)
    trial.begin()
    since = len(trial.agent.log)
    trial.mishaps.read_only(True)
    _without_a_disk(trial, since, 1, 1, 8 * size)
    trial.mishaps.read_only(False)
    trial.catch_up()
    trial.kill()
    remount = ["mount", "-o", "remount,ro", folder]
    eventually(lambda: not subprocess.run(remount, capture_output=True).returncode, "the remount")
    since = len(trial.agent.log)
    trial.agent.start()
    _without_a_disk(trial, since, 2, 2, 8 * size)
    subprocess.run(["mount", "-o", "remount,rw", folder], check=True)


def clock_jumps(trial, size):
    """Incidents are open, acknowledged and closing as it steps."""
    trial.begin(warm=size >= 1)
    trial.drop_port(2)
    trial.acknowledge(1)
    trial.agent.incident("xid.fault", closed=True)
    steps = [400 * DAY, -800 * DAY, 400 * DAY, 3600, -3600, -30, 30, 40 * DAY, -41 * DAY, DAY]
    steps = steps[: max(2, round(len(steps) * size))]
    marks = "select count(*) from marks where kind = 'clock-step'"
    for number, step in enumerate(steps):
        trial.mishaps.step_clock(step)
        trial.wait(lambda n=number: trial.agent.query(marks)[0][0] > n, "the step to be recorded")
        if number == 1:
            trial.change("nic mlx5_2 port 1", state="Active")
            trial.agent.incident("ib.port-down", closed=True)
        _busy(trial, 2 * size)
        trial.catch_up()
    shown = command.run("incidents", "--json", "--db", trial.agent.db, env=_clock_of(trial))
    listed = {each["id"] for each in json.loads(shown.stdout)["incidents"]}
    if hidden := [
        i["id"] for i in trial.incidents() if "closed" not in i and i["id"] not in listed
    ]:
        trial.misses.append(f"nodevet incidents leaves out open incidents {hidden}")
    trial.notes.append(f"{len(steps)} steps")


def _clock_of(trial):
    return {name: value for name, value in trial.mishaps.env.items() if value}


def driver_reloads(trial, size):
    """A reload cures an Xid, and leaves a port that is down as it is. Neither is news again."""
    trial.begin(warm=size >= 1)
    trial.drop_port(2)
    count = math.ceil(20 * size)
    for _ in range(count):
        trial.node.table[-1, "answer:*"] = _DRIVER_NOT_LOADED
        trial.node.write()
        time.sleep(trial.random.uniform(0, 1.5))
        del trial.node.table[-1, "answer:*"]
        trial.node.write()
        trial.log(DRIVER_LOAD)
        time.sleep(trial.random.uniform(0, 2.5))
    trial.wait(lambda: "closed" in trial.incidents()[0], "the reload to clear the Xid")
    trial.fault(1)
    trial.change("gpu 4 link 3", state="down")
    trial.expected["nvlink.down", "GPU 4"] += 1
    time.sleep(6 * size)  # The last reload may yet replace the worker.
    trial.notes.append(f"{count} reloads")


def xid_storm(trial, size):
    """Each is logged and raised as an NVML event. Of the faults among them, one is never logged."""
    trial.begin(warm=size >= 1)
    ticks, began = math.ceil(300 * size), time.monotonic()
    faults = {ticks * gpu // 5: gpu for gpu in range(1, 5)}
    with open(trial.node.folder / "table.events", "wb", buffering=0) as events:
        for tick in range(ticks):
            for gpu in (4, 5, 6, 7):
                trial.xid(gpu, HARMLESS, 250)
                events.write(struct.pack("II", gpu, HARMLESS) * 250)
            if (gpu := faults.get(tick)) == 3:
                events.write(struct.pack("II", gpu, FAULT))
                trial.xids[FAULT] += 1
                trial.expected["xid.fault", "GPU 3"] += 1
            elif gpu:
                trial.fault(gpu)
            time.sleep(max(0, began + (tick + 1) / 10 - time.monotonic()))
    ended = time.monotonic()
    trial.catch_up()
    rate, late_s = ticks * 1000 / (ended - began), time.monotonic() - ended
    trial.notes.append(f"{rate:,.0f} a second, all stored {late_s:.1f} s after the last")
    if size >= 1 and (rate < 9500 or late_s > 5):
        trial.misses.append("the agent did not keep up")


def dashboards(trial, size):
    """Each is taken from view to view, while incidents open and are acknowledged."""
    trial.agent.command += ["--interval", "0.05"]
    trial.begin()
    top = [command.NODEVET, "top", "--db", trial.agent.db]
    screens = []
    for number in range(max(2, round(10 * size))):
        screen = trial.cleanup.enter_context(
            Terminal(top, {**os.environ, "TERM": "xterm-256color"})
        )
        screen.wait_for("Latest events")
        screens.append(screen)
        trial.guests[f"dashboard {number}"] = psutil.Process(screen.process.pid)

    def tour():
        for key, text in (("2", "Selected"), ("4", "everything"), ("1", "Latest events")):
            for screen in screens:
                screen.press(key, text)
                trial.churn()

    # A dashboard keeps the last twelve blocks of samples, so it is weighed once it has as many.
    blocks = "select count(*) from blocks where span = 60"
    enough = max(14, trial.agent.query(blocks)[0][0] + 6)
    tour()
    while trial.agent.query(blocks)[0][0] < enough and trial.agent.process.poll() is None:
        _busy(trial, 1)
    tour()
    trial.weigh()
    for _ in range(math.ceil(3 * size)):
        tour()
        _busy(trial, 4 * size)
    trial.drop_port(5)
    for screen in screens:
        screen.wait_for("mlx5_5: ")
    if "still watching" in trial.agent.log:
        trial.misses.append("the readers kept the agent from writing")
    trial.notes.append(f"{len(screens)} dashboards")


def soak(trial, size):
    """A leak of one object a sample is far too small for resident memory to show.

    The clock is kept within one minute, or the hour of history would grow and look like a leak.
    """
    trial.mishaps.weigh_heaps()
    trial.agent.command[:0] = [sys.executable, "-c", _HURRIED]
    trial.agent.command += ["--interval", "0.008"]
    trial.begin()
    pids = {"agent": trial.agent.process.pid}
    pids |= {kind: trial.agent.workers(kind)[0].pid for kind in ("nvml", "sysfs")}

    def floors(samples):
        """Each heap's low point while that many samples are taken, and the count half-way."""
        taken = "select total(ticks) from blocks where span = 60"
        marks = {name: len(trial.mishaps.heap(pid)) for name, pid in pids.items()}
        [(first,)] = [(last,)] = trial.agent.query(taken)
        while last < first + samples and trial.agent.process.poll() is None:
            send_traffic(trial.node)
            if (second := int(time.time() + trial.mishaps.clock_s) % 60) > 40:
                trial.mishaps.step_clock(1 - second)
            time.sleep(0.5)
            [(last,)] = trial.agent.query(taken)
        lows = {name: min(trial.mishaps.heap(pid)[marks[name] :]) for name, pid in pids.items()}
        return lows, (first + last) / 2

    stretch = min(1200, max(300, 1200 * size))
    floors(2000)  # SQLite's cache fills, and each periodic read comes round.
    trial.weigh()
    (before, first), _, (after, last) = floors(stretch), floors(9000 * size), floors(stretch)
    grown = {name: after[name] - before[name] for name in pids}
    each = ", ".join(f"{name} {bytes_ / (last - first):+.1f}" for name, bytes_ in grown.items())
    trial.notes.append(f"bytes a sample over {last - first:,.0f} samples: {each}")
    for name, bytes_ in grown.items():
        if bytes_ > max(MOST_BYTES_A_SAMPLE * (last - first), HEAP_NOISE_BYTES):
            trial.misses.append(f"the heap of {name} grew by {bytes_:,} bytes")


SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        *(kills, full_disk, read_only_disk, clock_jumps),
        *(driver_reloads, xid_storm, dashboards, soak),
    )
}
