"""Runs the installed agent over a simulated node."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import psutil

from tests.rig import command

PATIENCE_S = 30  # Generous, for a busy machine. The benchmark measures how long things take.


def eventually(probe, what="", patience_s=PATIENCE_S, every_s=0.05):
    """The first true result of `probe`."""
    deadline = time.monotonic() + patience_s
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting: {what() if callable(what) else what}"
        time.sleep(every_s)
    return result


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Agent:
    """A context manager, which returns once the agent has judged the node or found it paused."""

    def __init__(self, node, *arguments, interval=0.2, env=None, prefix=()):
        self.node, self.process = node, None
        self.db = node.folder / "state" / "nodevet.db"
        self._log = node.folder / "agent.log"
        self._env = env or {}
        options = ["--root", node.root, "--db", self.db, "--interval", interval, *arguments]
        self.command = [*prefix, command.NODEVET, "agent", *map(str, options)]

    def __enter__(self):
        self.start()
        try:
            self.wait(lambda: self.query(_JUDGED, self._started, self._started))
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            assert self.stop() == 0, self.log
        assert "Traceback" not in self.log
        assert "itself failed" not in self.log

    def start(self):
        environment = {**os.environ, **self.node.environment(), "NODEVET_TRACEBACK": "1"}
        environment = {k: v for k, v in {**environment, **self._env}.items() if v is not None}
        self._started = time.time()
        with open(self._log, "a") as log:
            self.process = subprocess.Popen(self.command, env=environment, stderr=log)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self._log.read_text()

    def workers(self, kind):
        found = []
        for child in psutil.Process(self.process.pid).children():
            try:
                found += [child] if kind in child.cmdline() else []
            except psutil.Error:
                continue
        return found

    def wait(self, probe, **options):
        def checked():
            assert self.process.poll() is None, self.log
            return probe()

        return eventually(checked, lambda: f"{self.incidents()}\n{self.log}", **options)

    def query(self, sql, *values):
        try:
            with closing(sqlite3.connect(f"file:{self.db}?mode=ro", uri=True)) as connection:
                return connection.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if "unable to open" in str(error) or "no such table" in str(error):
                return []
            raise

    def incidents(self):
        return [json.loads(text) for (text,) in self.query("select document from incidents")]

    def incident(self, rule, closed=False, **options):
        """Waits for the newest incident that this rule leads to be open, or closed."""

        def find():
            led = [each for each in self.incidents() if each["finding"]["rule"] == rule]
            return led and ("closed" in led[-1]) == closed and led[-1]

        return self.wait(find, **options)

    def xids(self):
        """How many times each code is in the database."""
        return dict(self.query("select code, sum(count) from events where kind = 'xid' group by 1"))

    def run(self, name, *arguments):
        return command.run(name, *arguments, "--db", self.db)


_JUDGED = """select 1 from states where time >= ?
             union select 1 from marks where kind = 'pause' and time >= ?"""
