"""The dashboard's first frame, key latency and steady CPU at 160x50, beside nvitop.

    python -m benchmarks.dashboard [--peer nvitop] [--db FILE] [--seconds 60] [--runs 7]

The node is simulated and busy. A real agent records it, into a copy of --db or else into 90 days
that benchmarks.store makes first, which takes some minutes. Each program gets a pseudo-terminal,
and times end when the awaited text arrives there. Polling counts its worker processes. The peer
belongs in a virtual environment of its own, and runs in an empty network namespace, as root.
"""

import argparse
import contextlib
import fcntl
import os
import pty
import shutil
import statistics
import struct
import subprocess
import tempfile
import termios
import threading
import time
from pathlib import Path

from benchmarks import store
from benchmarks.agent import UNLOGGED, busy_node, cpu_s, pss_mb, send_traffic
from tests.rig.agent import Agent
from tests.rig.command import NODEVET

# Each key, and text that shows that it has been answered.
TOUR = (
    ("2", "Selected"),
    ("3", "NVLink state"),
    ("4", "everything"),
    ("5", "siblings"),
    ("6", "NUMA placement"),
    ("1", "Latest events"),
    ("j", "GPU "),
    ("k", "GPU "),
)


class Terminal:
    def __init__(self, command, environment):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
        self._news, self._unread, self.written = threading.Condition(), b"", 0
        self.started = time.perf_counter()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
        os.close(slave)
        threading.Thread(target=self._drain, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.write(self._master, b"q")
        try:
            self.process.wait(5)
        finally:
            self.process.kill()
            os.close(self._master)

    def _drain(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 1 << 16):
                with self._news:
                    self._unread = self._unread[-100_000:] + data
                    self.written += len(data)
                    self._news.notify()

    def wait_for(self, text):
        with self._news:
            if not self._news.wait_for(lambda: text.encode() in self._unread, 30):
                raise SystemExit(f"{text!r} never appeared: {self._unread[-2000:]!r}")
        return time.perf_counter()

    def press(self, key, text):
        """Milliseconds until the text appears, and of CPU until then."""
        with self._news:
            self._unread = b""
        cpu, began = cpu_s(self.process.pid), time.perf_counter()
        os.write(self._master, key.encode())
        return 1000 * (self.wait_for(text) - began), 1000 * (cpu_s(self.process.pid) - cpu)


def summary(pairs):
    wall, cpu = zip(*pairs, strict=True)
    median = statistics.median
    return f"median {median(wall):.0f} ms, worst {max(wall):.0f} ms (CPU {median(cpu):.0f} ms)"


def first_frames(commands, environment, runs):
    for name, command in commands.items():
        took = []
        for _ in range(runs):
            with Terminal(command, environment) as terminal:
                wall = terminal.wait_for("Latest events") - terminal.started
                took.append((1000 * wall, 1000 * cpu_s(terminal.process.pid)))
        print(f"first full frame, {name}: {summary(took)}; target 1000 ms")


def keys(command, environment, runs):
    with Terminal(command, environment) as terminal:
        terminal.wait_for("Latest events")
        took, rewinds, charts = [], [], []
        for key, text in TOUR * runs:
            time.sleep(0.3)
            took.append(terminal.press(key, text))
        for _ in range(runs):
            time.sleep(0.3)
            rewinds.append(terminal.press("[", " back "))
        terminal.press("l", "agent")
        terminal.press("5", "Utilisation")
        for _ in range(6):
            time.sleep(0.3)
            charts.append(terminal.press("+", "Utilisation"))
    print(f"a key: {summary(took)}; target 50 ms")
    print(f"a jump to an earlier incident, until it shows: {summary(rewinds)}")
    print(f"six charts over 1 h to 90 days, until they show: {summary(charts)}")


def steady(commands, environment, node, seconds):
    with contextlib.ExitStack() as stack:
        running = {n: stack.enter_context(Terminal(c, environment)) for n, c in commands.items()}
        for name, terminal in running.items():
            terminal.wait_for("H100")
            if "charts" in name:
                terminal.press("5", "Utilisation")
        time.sleep(5)
        began = time.monotonic()
        before = {name: (cpu_s(t.process.pid), t.written) for name, t in running.items()}
        for _ in range(seconds):
            send_traffic(node)
            time.sleep(1)
        took = time.monotonic() - began
        shares = {n: (cpu_s(t.process.pid) - before[n][0]) / took for n, t in running.items()}
        for name, terminal in running.items():
            line = f"steady, {name}: {shares[name]:.2%} of a core"
            if "nvitop" in shares and name != "nvitop":
                line += f" ({shares[name] / shares['nvitop']:.1f} times nvitop's; target 3)"
            written = (terminal.written - before[name][1]) / took / 1000
            print(
                f"{line}, {pss_mb(terminal.process.pid):.0f} MB, {written:.1f} kB/s to the terminal"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", help="the nvitop program")
    parser.add_argument("--db", help="a database that benchmarks.store --keep has left")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        node = busy_node(Path(folder, "node"))
        agent = Agent(node, interval=1, env=UNLOGGED)
        agent.db.parent.mkdir()
        if options.db:
            shutil.copy(options.db, agent.db)
        else:
            store.run(agent.db.parent, 91, 25)
        environment = {**os.environ, **node.environment(), "TERM": "xterm-256color"}
        for name in ("NVML_RIG_CALLS", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "COLUMNS", "LINES"):
            environment.pop(name, None)
        recorded = [NODEVET, "top", "--db", agent.db]
        commands = {"database": recorded, "polling": [NODEVET, "top", "--root", node.root]}
        with agent:
            print(f"database: {agent.db.stat().st_size / 1e6:.0f} MB")
            first_frames(
                {**commands, "demo": [NODEVET, "top", "--demo"]}, environment, options.runs
            )
            keys(recorded, environment, options.runs)
            commands["database, charts"] = recorded
            commands["polling, charts"] = commands["polling"]
            if options.peer:
                commands["nvitop"] = ["unshare", "-n", options.peer, "--interval", "1"]
            steady(commands, environment, node, options.seconds)


if __name__ == "__main__":
    main()
