"""Drives the real writer with a clock of the test's own."""

import sqlite3
import time
from contextlib import closing

from nodevet.agent.collectors.kernel_log import tally_records
from nodevet.agent.store.writer import LogCursor, Store
from nodevet.evidence.kmsg import Record
from nodevet.model.findings import Action, Evidence, Finding, Severity, Subject
from nodevet.model.history import Incident
from nodevet.model.metrics import Series

GPUS = ("GPU-aaaaaaaa-0", "GPU-bbbbbbbb-1")
PCI = ("0000:18:00.0", "0000:2a:00.0")
PORT = "0011:2233:4455:6677/1"
LABELS = {GPUS[0]: "GPU 0", GPUS[1]: "GPU 1", PORT: "mlx5_0", "host": "host"}
HEAT = Series("gpu.temperature_c", GPUS[0])
SENT = Series("ib.sent_bytes", PORT)
ACTIVE = Series("ib.active", PORT)


def hours_ago(hours):
    """On the hour, so that minutes and roll-ups fall where a test expects."""
    return (time.time() // 3600 - hours) * 3600


def usual(second):
    return {HEAT: 40 + second % 10, SENT: 1024 * second, ACTIVE: 1}


class Recording:
    def __init__(self, path, start, boot_id="boot-1", **options):
        self.path, self.start, self.now, self.steady = str(path), start, start, 0.0
        self.boot_id, self.sequence = boot_id, 0
        self.running = True
        self.interval_s = options.get("interval_s", 1)
        self.store = Store(self.path, boot_id=boot_id, hostname="gpu017", now=start, **options)

    def run(self, ticks, samples=usual):
        for _ in range(ticks):
            self.store.record(self.now, samples(int(self.steady)), LABELS, self.steady)
            self.wait(self.interval_s)
        return self

    def wait(self, seconds):
        self.now += seconds
        self.steady += seconds

    def log(self, *lines):
        records = [Record(self.sequence + n, self.steady, t, True) for n, t in enumerate(lines)]
        self.sequence += len(lines)
        log = tally_records([("kmsg", records)], self.now - self.steady, None, gap="")
        assert log.events
        self.store.add_events(log.events, LogCursor(self.boot_id, self.sequence))

    def open(self, rule="gpu.lost", gpu=0, severity="fail", action="reboot", **fields):
        subject = Subject("mlx5_0") if gpu is None else Subject(f"GPU {gpu}", PCI[gpu])
        part = PORT if gpu is None else GPUS[gpu]
        finding = Finding(
            rule=rule,
            severity=Severity(severity),
            subject=subject,
            summary=fields.pop("summary", f"it broke {rule}"),
            evidence=(Evidence("log", fields.pop("quote", "what was seen")),),
            action=Action(action),
            advice=f"advice to {action}",
        )
        incident = Incident(
            id=self.store.next_incident_id,
            key=f"{rule} {part}",
            part=part,
            finding=finding,
            opened=self.now,
            last_seen=self.now,
            boot_id=self.boot_id,
            **fields,
        )
        self.store.save_incidents([incident])
        return incident

    def stop(self):
        if self.running:
            self.store.close(self.now)
        self.running = False
        return self.path


def xid(code, gpu=0, text="pid=4242, name=python, Ch 00000008"):
    return f"NVRM: Xid (PCI:{PCI[gpu][:-2]}): {code}, {text}"


def query(path, sql, *values):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        return connection.execute(sql, values).fetchall()
