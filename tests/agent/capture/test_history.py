"""A capture of a node that has the agent's database."""

import gzip
import json
import re
import time

import pytest
from msgspec.structs import replace

from nodevet.agent.store.writer import LogCursor, Store
from nodevet.checks.engine import judge
from nodevet.checks.incidents import Tracker
from nodevet.model.errors import InputError
from nodevet.model.events import Event, KernelLog, Kind, Moment
from nodevet.model.history import Workload
from nodevet.model.metrics import Series, device_labels
from nodevet.rules.settings import Settings
from tests.agent.capture.bundles import capture, judgement, members_of, outcome, repack
from tests.evidence.inside import check, run

OLD_BOOT = "0dd0b007-1111-4222-8333-444455556666"
DATABASE = "var/lib/nodevet/nodevet.db"


def xid(code, pci, when):
    moment = Moment(0, "kmsg", uptime_s=100, time=when)
    text = f"NVRM: Xid (PCI:{pci[:-2]}): {code}, pid=7, name=python3"
    return Event(kind=Kind.XID, code=code, pci=pci, text=text, first=moment, last=moment)


def record(node, path):
    """In an earlier boot GPU 1 failed a remap and GPU 2 was reset. GPU 4's errors still grow."""
    snapshot, now = node.world.snapshot, time.time()
    then, gpus = now - 7200, snapshot.gpus
    events = (xid(64, gpus[1].pci, then), xid(119, gpus[2].pci, then))
    old = replace(snapshot, time=then, boot_id=OLD_BOOT, log=KernelLog(events=events))
    report = judge(old, Settings())
    job = Workload(pid=7, gpu=gpus[1].uuid, name="python3", user="mallory", pod="okapi-train-0")
    opened = [change.incident for change in Tracker(0).step(report, old, (), [job], 0)]
    first, second = sorted(opened, key=lambda incident: incident.finding.subject.device)
    answered = {"acknowledged_by": "carol", "note": "ask Dave", "cleared_by": "ack"}
    path.parent.mkdir(parents=True, exist_ok=True)
    store = Store(str(path), boot_id=OLD_BOOT, hostname=snapshot.hostname, now=then)
    store.add_events(events, LogCursor(OLD_BOOT, 2))
    store.save_incidents([replace(first, id=1), replace(second, id=2, closed=then + 9, **answered)])
    store.save_state(old, report)
    store.mark("pause", then, "wombat is testing")
    store.mark("resume", then + 1, "")
    for tick in range(300):
        samples = {Series("gpu.ecc_corrected", gpus[4].uuid): tick * 10_000}
        store.record(now - 1500 + tick * 5, samples, device_labels(snapshot), monotonic=tick * 5)
    store.close(now)
    return path


def table(summary, title):
    rows = summary.partition(title)[2].partition("\n\n")[0].splitlines()[2:]
    return [re.split(" {2,}", row.strip()) for row in rows]


def test_a_capture_is_judged_with_the_history_that_the_node_had(node):
    database = record(node, node.write() / DATABASE)
    live = node.check()
    assert live.problems == [("xid.fault", "fail", "GPU 1"), ("gpu.ecc-growth", "warn", "GPU 4")]
    bundle, summary = capture(node)
    database.unlink()
    assert judgement(check(bundle).json) == judgement(live.json)
    assert judgement(json.loads(members_of(bundle)["report.json"])) == judgement(live.json)
    assert "FAIL[xid.fault]" in run("topo", bundle).stdout
    assert [row[:4] for row in table(summary, "Xids of earlier boots")] == [
        [node.address(1), "Xid 64", "1", "1"],
        [node.address(2), "Xid 119", "1", "1"],
    ]
    states = [row[3:] for row in table(summary, "Incidents")]
    assert states == [
        ["GPU 1", node.address(1), "open"],
        ["GPU 2", node.address(2), "closed by ack"],
    ]
    assert "do not answer now" not in summary
    bundle.write_bytes(repack(members_of(bundle) | {"history.json": b"{}"}))
    with pytest.raises(InputError, match=r"history\.json does not match"):
        check(bundle)


def test_a_gpu_that_is_gone_keeps_its_identity_and_anonymizing_hides_it(node):
    database = record(node, node.folder / "elsewhere.db")
    gone = node.world.snapshot.gpus[1]
    node.change("gpu 1", remove=True)
    secrets = [gone.serial, gone.uuid[4:], OLD_BOOT, node.world.snapshot.nics[0].guid]
    secrets += ["mallory", "okapi", "carol", "Dave", "wombat"]

    def held(bundle):
        everything = gzip.decompress(bundle.read_bytes()).decode("latin-1")
        return [secret for secret in secrets if secret in everything]

    plain, summary = capture(node, "--db", database)
    assert [row[:3] for row in table(summary, "do not answer now")] == [
        [gone.pci, gone.serial, gone.uuid]
    ]
    part = summary.partition("Part at fault")[2].partition("GPUs:")[0]
    assert gone.serial in part
    assert held(plain) == secrets
    hidden, _ = capture(node, "--db", database, "--anonymize")
    assert held(hidden) == []
    live = node.check("--db", database)
    assert {"xid.fault", "gpu.ecc-growth"} <= {problem[0] for problem in live.problems}
    assert outcome(check(hidden)) == outcome(check(plain)) == outcome(live)


def test_a_replacement_is_not_given_the_old_gpus_serial(node):
    database = record(node, node.folder / "nodevet.db")
    old = node.world.snapshot.gpus[1]
    new = {"uuid": "GPU-abcdef12-0000-4000-8000-000000000004", "serial": "1650999999999"}
    node.set("gpu 1", remap_failed=True, **new)
    summary = capture(node, "--db", database)[1]
    before, _, after = summary.partition("do not answer now")
    assert (new["serial"] in before, old.serial in before, old.serial in after) == (
        True,
        False,
        True,
    )


def test_a_database_that_cannot_be_read_costs_only_the_history(node):
    (database := node.folder / "damaged.db").write_bytes(b"not a database" * 100)
    bundle, summary = capture(node, "--db", database)
    assert "history is left out: cannot read" in summary
    assert "history.json" not in members_of(bundle)
    assert check(bundle).verdict == "pass"
    absent = node.run("capture", "-o", bundle, "--db", node.folder / "absent.db")
    assert (absent.returncode, "does not exist" in absent.stderr) == (2, True)


def record_wear(node, path):
    """GPU 1 counts errors and fails a remap, after the only whole snapshot was kept."""
    snapshot, then = node.world.snapshot, time.time() - 7200
    store = Store(str(path), boot_id=OLD_BOOT, hostname=snapshot.hostname, now=then)
    store.save_state(replace(snapshot, time=then), judge(snapshot, Settings()))
    for tick in range(20):
        counts = {"gpu.ecc_uncorrected": tick // 5, "gpu.remap_failed": int(tick == 19)}
        samples = {Series(name, snapshot.gpus[1].uuid): n for name, n in counts.items()}
        store.record(then + tick, samples, device_labels(snapshot), monotonic=tick)
    store.close(then + 20)
    return path


@pytest.mark.parametrize("fate", [{"remove": True}, {"call": "*", "answer": "GPU_IS_LOST"}])
def test_a_gpu_that_is_gone_is_one_part_with_its_last_counts(node, fate):
    gone = node.set("gpu 1", ecc_uncorrected_lifetime=9).world.snapshot.gpus[1]
    database = record_wear(node, node.folder / "nodevet.db")
    node.change("gpu 1", **fate)
    for hide in ((), ("--anonymize",)):
        [part] = capture(node, "--db", database, *hide)[1].split("Part at fault")[1:]
        part = " ".join(part.partition("GPUs:")[0].split())
        assert (gone.serial in part, gone.uuid in part) == (not hide, not hide)
        for words in (
            f"PCI address {gone.pci} slot 3 module 2",
            f"part number {gone.part_number}",
            "the agent's last readings",
            "ECC since load corrected 0, uncorrected 3 ECC lifetime corrected 0, uncorrected 9",
            "failed yes",
            "in 30 days uncorrected ECC errors +3, between",
        ):
            assert words in part


def test_a_gpu_that_answers_is_told_as_it_reads_now(node):
    database = record_wear(node, node.folder / "nodevet.db")
    summary = capture(node.xid(1, 119), "--db", database)[1]
    assert "last readings" not in summary
    assert "failed no" in summary
    assert "uncorrected ECC errors +3" in summary
