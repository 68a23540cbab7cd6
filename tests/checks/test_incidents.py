"""When incidents open and close, on a clock that the test turns."""

import pytest
from msgspec.structs import replace

from nodevet.agent.collectors.kernel_log import tally_records
from nodevet.checks.engine import judge
from nodevet.checks.incidents import NEW, Tracker
from nodevet.checks.incidents_verdict import since_acknowledged, with_incidents
from nodevet.checks.slow_start import with_slow_start
from nodevet.evidence.kmsg import Record
from nodevet.model.findings import Action, Verdict
from nodevet.model.gpu import Gpu
from nodevet.model.history import Bucket, History, Workload
from nodevet.model.metrics import Series
from nodevet.model.reading import UNTOLD, Missing, Why
from nodevet.model.snapshot import Stall
from nodevet.rules.clearing import clearing
from nodevet.rules.rule_docs import rule_docs
from nodevet.rules.settings import Settings

PORT = "nic mlx5_2 port 1"
DRIVER_LOAD = "NVRM: loading NVIDIA UNIX Kernel Module  570.86.15"


def lose_gpu_3(snapshot):
    """As `check` sees it, with an address and no UUID."""
    gpus = list(snapshot.gpus)
    gpus[3] = Gpu(index=3, pci=gpus[3].pci, trouble=Missing(Why.LOST, "lost"))
    return replace(snapshot, gpus=tuple(gpus))


class Story:
    def __init__(self, node):
        self.node, self.now, self.boot, self.wrapped = node, 1000.0, 0, 0
        self.incidents, self.told, self.workloads, self.buckets = {}, [], [], {}
        self.tracker = Tracker(clear_after_s=60)
        self.edit = lambda snapshot: snapshot

    def snapshot(self):
        records = [Record(n, n, line.text, True) for n, line in enumerate(self.node.world.log)]
        records = records[self.wrapped :]
        log = tally_records([("kmsg", records)], 0, None, "")
        world = self.node.world.snapshot
        return self.edit(replace(world, log=log, time=self.now, boot_id=str(self.boot)))

    def history(self):
        return History(incidents=tuple(self.incidents.values()), buckets=self.buckets)

    def judged(self, snapshot, rules=None):
        report = judge(snapshot, Settings(), rules, since_acknowledged(self.history()))
        return with_slow_start(report, snapshot, Settings())

    def after(self, *waits_s):
        for wait_s in waits_s:
            self.now += wait_s
            snapshot, known = self.snapshot(), list(self.incidents.values())
            report = self.judged(snapshot)
            for event, each in self.tracker.step(report, snapshot, known, self.workloads, self.now):
                number = len(self.incidents) + 1 if each.id == NEW else each.id
                self.incidents[number] = replace(each, id=number)
                self.told += [(event, number)] * (event != "updated")
        return [(i.finding.rule, i.cleared_by or "open") for i in self.incidents.values()]

    def check(self, rules=None):
        return with_incidents(self.judged(now := self.snapshot(), rules), now, self.history())

    def ack(self, number):
        closed = {"closed": self.now, "cleared_by": "ack", "acknowledged_by": "ada"}
        self.incidents[number] = replace(self.incidents[number], **closed)

    def reboot(self):
        self.node.reboot()
        self.boot += 1

    def port_dropped(self, times):
        bucket = Bucket(self.now - 60, 0, 0.9, 1, 1, times, times, 60)
        guid = self.node.world.snapshot.nics[2].guid
        self.buckets = {Series("ib.active", f"{guid}/1"): (bucket,)}


@pytest.fixture
def story(node):
    return Story(node)


def test_the_clearing_table_names_real_rules_and_agrees_with_the_catalogue():
    table, docs = clearing(), rule_docs()
    kinds = [table.logged, table.counted, table.reset, table.replacement]
    named = [rule for kind in kinds for rule in kind]
    assert len(named) == len(set(named))
    assert {*named, *table.hold_s, *table.never_escalates, *table.recalls} <= set(docs)
    assert {rule for rule, doc in docs.items() if doc.clears.startswith("When the GPU is")} < (
        table.replacement
    )


def test_nothing_opens_for_a_healthy_node_or_an_applications_xid(story, node):
    node.xid(1, 13)
    assert story.after(0, 600) == []


def test_a_warning_must_hold(story, node):
    node.set("gpu 0", power_limit_w=400)
    assert story.after(0, 9) == []
    node.set("gpu 0", power_limit_w=700)
    story.after(1)
    node.set("gpu 0", power_limit_w=400)
    assert story.after(1, 9) == []
    assert story.after(1) == [("gpu.power-limit", "open")]


def test_a_state_closes_only_after_it_has_stayed_well(story, node):
    for _ in range(3):
        node.set(PORT, state="Down")
        story.after(1)
        node.set(PORT, state="Active")
        assert story.after(1, 59) == [("ib.port-down", "open")]
    assert story.after(1) == [("ib.port-down", "recovery")]
    assert story.told == [("opened", 1), ("closed", 1)]


@pytest.mark.parametrize(("wait_s", "count"), [(300, 1), (700, 2)])
def test_a_quick_return_is_the_same_incident(story, node, wait_s, count):
    node.set(PORT, state="Down")
    story.after(0)
    node.set(PORT, state="Active")
    story.after(1, 60)
    node.set(PORT, state="Down")
    assert len(story.after(wait_s)) == count
    assert story.incidents[count].closed is None
    assert story.incidents[count].recurrence == 0


@pytest.mark.parametrize(("drops", "expected"), [(1, "recovery"), (5, "open")])
def test_only_real_flapping_keeps_a_port_that_is_up_open(story, node, drops, expected):
    node.set(PORT, state="Down")
    story.after(0)
    node.set(PORT, state="Active")
    story.port_dropped(drops)
    assert [state for _, state in story.after(1, 60, 20, 20)] == [expected]


def test_an_ack_starts_the_rules_over_time_afresh(story):
    story.port_dropped(5)
    assert story.after(0) == [("ib.flapping", "open")]
    story.ack(1)
    assert story.after(1, 60) == [("ib.flapping", "ack")]
    assert story.check().verdict is Verdict.PASS


@pytest.mark.parametrize("section", ["nics", "gpus"])
def test_a_rule_that_is_not_checked_clears_nothing(story, node, section):
    node.set(PORT, state="Down").set("gpu 1", remap_pending=True)
    opened = story.after(0)
    story.edit = lambda snapshot: replace(snapshot, complete=frozenset(), **{section: UNTOLD})
    assert (
        story.after(1, 600) == opened == [("gpu.remap-pending", "open"), ("ib.port-down", "open")]
    )


def test_a_part_that_vanishes_has_not_recovered(story, node):
    node.set("gpu 1 link 0", state="down")
    story.after(0)
    node.change("gpu 1", remove=True)
    assert story.after(1, 600)[0] == ("nvlink.down", "open")


def test_a_gpu_that_has_gone_is_not_called_by_its_old_number(story, node):
    address = node.set("gpu 1", remap_failed=True).address(1)
    story.after(0)
    node.change("gpu 1", remove=True)
    [finding] = story.check({"gpu.remap-failed"}).findings
    assert finding.subject.device == f"GPU {address}"


def test_a_change_of_lead_rule_is_the_same_incident(story, node):
    node.xid(3, 79)
    assert story.after(0) == [("xid.fault", "open")]
    story.edit = lose_gpu_3
    assert story.after(1) == [("gpu.lost", "open")]
    story.edit = lambda snapshot: snapshot
    assert story.after(1, 60, 60) == [("xid.fault", "open")]
    assert story.told == [("opened", 1)]


def test_a_warning_that_becomes_a_failure_is_told_again_and_stays_one(story, node):
    node.set("gpu 0", clock_reasons=0x20)
    story.after(0, 10)
    node.set("gpu 0", clock_reasons=0x48)
    story.after(1)
    node.set("gpu 0", clock_reasons=0x20)
    story.after(1, 100)
    assert story.told == [("opened", 1), ("escalated", 1)]
    assert story.incidents[1].finding.severity.value == "fail"


def test_history_follows_the_uuid_when_gpus_trade_places(story, node):
    first, second = node.world.snapshot.gpus[:2]
    node.set("gpu 0", remap_failed=True)
    story.after(0)
    node.set("gpu 0", uuid=second.uuid, serial=second.serial, remap_failed=False)
    node.set("gpu 1", uuid=first.uuid, serial=first.serial, remap_failed=True)
    story.reboot()
    assert story.after(1, 600) == [("gpu.remap-failed", "open")]
    assert story.incidents[1].finding.subject.device == "GPU 1"


def test_a_condemned_gpu_clears_only_by_replacement(story, node):
    node.set("gpu 0", remap_failed=True)
    story.after(0)
    node.set("gpu 0", remap_failed=False)
    story.reboot()
    assert story.after(1, 600) == [("gpu.remap-failed", "open")]
    assert story.check().verdict is Verdict.FAIL
    node.set("gpu 0", uuid="GPU-new", serial="1")
    assert story.check().verdict is Verdict.PASS
    assert story.after(1) == [("gpu.remap-failed", "replacement")]


def test_a_wrapped_log_clears_nothing_but_a_later_driver_load_does(story, node):
    node.xid(3, 48)
    story.after(0)
    story.wrapped = 3
    assert story.after(1, 86400) == [("xid.fault", "open")]
    assert story.check().verdict is Verdict.FAIL
    assert story.check({"ib.port-down"}).verdict is Verdict.PASS
    node.log("", DRIVER_LOAD)
    assert story.after(1) == [("xid.fault", "reset")]


@pytest.mark.parametrize(("code", "state"), [(48, "reboot"), (64, "open")])
def test_a_reboot_clears_only_what_a_reboot_cures(story, node, code, state):
    node.xid(3, code)
    story.after(0)
    story.reboot()
    assert story.check().verdict is (Verdict.FAIL if state == "open" else Verdict.PASS)
    assert story.after(1) == [("xid.fault", state)]


@pytest.mark.parametrize(
    ("gpu", "code", "action"),
    [(3, 48, Action.SERVICE), (4, 48, Action.RESET_GPU), (3, 95, Action.RESET_GPU)],
)
def test_the_same_fault_on_the_same_gpu_escalates_after_a_reset(story, node, gpu, code, action):
    node.xid(3, 48)
    story.after(0)
    node.log("", DRIVER_LOAD)
    assert story.after(1) == [("xid.fault", "reset")]
    node.xid(gpu, code)
    assert story.check().findings[0].action is action
    story.after(1)
    assert story.incidents[2].finding.action is action


def test_an_escalated_fault_is_not_cleared_by_the_reset_that_failed_before(story, node):
    for _ in range(2):
        node.xid(3, 48)
        story.after(1)
        node.log("", DRIVER_LOAD)
        story.after(1)
    assert story.after(1) == [("xid.fault", "reset"), ("xid.fault", "open")]
    assert story.check().verdict is Verdict.FAIL


def test_a_state_that_outlives_a_reboot_escalates_once_the_node_has_settled(story, node):
    node.set("gpu 1 link 0", state="down")
    story.after(0)
    story.reboot()
    node.set("host", uptime_s=400)
    story.after(1)
    assert story.incidents[1].recurrence == 0
    node.set("host", uptime_s=700)
    story.after(1, 1, 100)
    assert (story.incidents[1].recurrence, story.incidents[1].finding.action) == (1, Action.SERVICE)


def test_an_ack_holds_until_the_fault_is_logged_again(story, node):
    node.xid(3, 48)
    story.after(0)
    story.ack(1)
    node.xid(4, 13)
    assert story.after(1, 600) == [("xid.fault", "ack")]
    assert story.check().verdict is Verdict.PASS
    node.xid(3, 48)
    assert story.check().verdict is Verdict.FAIL
    assert story.after(1) == [("xid.fault", "ack"), ("xid.fault", "open")]


def test_an_ack_holds_until_a_count_grows(story, node):
    node.set(PORT, errors={"symbol_error": 5000})
    story.after(0)
    story.ack(1)
    assert (story.after(1), story.check().verdict) == ([("ib.errors", "ack")], Verdict.PASS)
    node.set(PORT, errors={"symbol_error": 5001})
    assert story.after(1)[1:] == [("ib.errors", "open")]


def test_an_ack_does_not_mend_a_state(story, node):
    node.set(PORT, state="Down")
    story.after(0)
    story.ack(1)
    assert story.check().verdict is Verdict.FAIL
    assert story.after(1) == [("ib.port-down", "open")]
    assert story.told == [("opened", 1)]


def test_an_ack_of_a_lost_gpu_answers_for_its_xid_alone(story, node):
    node.xid(3, 79)
    story.edit = lose_gpu_3
    story.after(0)
    story.ack(1)
    story.after(1)
    assert story.check().verdict is Verdict.FAIL
    story.edit = lambda snapshot: snapshot
    assert "open" not in dict(story.after(1, 60)).values()
    assert story.check().verdict is Verdict.PASS


def test_a_gpus_fault_records_its_own_jobs_and_a_ports_records_all(story, node):
    gpus = node.world.snapshot.gpus
    story.workloads = [Workload(pid=n, gpu=gpus[n].uuid, slurm_job="7") for n in (2, 5)]
    node.xid(5, 48).set(PORT, state="Down")
    story.after(0)
    pids = {i.finding.rule: [w.pid for w in i.workloads] for i in story.incidents.values()}
    assert pids == {"xid.fault": [5], "ib.port-down": [2, 5]}


def test_a_clock_that_is_set_back_closes_nothing_before_it_opened(story, node):
    node.set(PORT, state="Down")
    story.after(1)
    node.set(PORT, state="Active")
    story.after(1)
    story.edit = lambda snapshot: replace(snapshot, time=snapshot.time - 86400)
    assert story.after(61) == [("ib.port-down", "recovery")]
    assert story.incidents[1].closed == story.incidents[1].opened
    node.set(PORT, state="Down")
    assert story.after(5) == [("ib.port-down", "open")]


def test_a_fault_does_not_rejoin_an_incident_that_the_clock_has_left_in_the_future(story, node):
    node.set(PORT, state="Down")
    story.after(1)
    node.set(PORT, state="Active")
    story.after(1, 61)
    story.edit = lambda snapshot: replace(snapshot, time=snapshot.time - 86400)
    node.set(PORT, state="Down")
    assert story.after(5000) == [("ib.port-down", "recovery"), ("ib.port-down", "open")]


def test_an_ack_in_the_future_blinds_no_rule(story):
    story.port_dropped(3)
    story.after(1)
    story.ack(1)
    assert since_acknowledged(story.history(), story.now).buckets == {}
    story.now -= 900
    story.port_dropped(3)
    assert since_acknowledged(story.history(), story.now).buckets == story.buckets


def test_a_driver_that_is_slow_to_start_warns_and_then_fails_as_one_incident(story):
    def after(seconds):
        stall = Stall(area="driver", name="", call="nvmlInit", seconds=seconds, timeout_s=25)
        story.edit = lambda snapshot: replace(snapshot, stalls=(stall,), timeout_s=13)
        story.after(1)
        return [(i.finding.rule, i.finding.severity.value) for i in story.incidents.values()]

    assert after(6) == []
    assert after(7) == after(12) == [("driver.hung", "warn")]
    assert after(13) == [("driver.hung", "fail")]
    assert story.told == [("opened", 1), ("escalated", 1)]


def test_an_xid_that_a_reload_cured_stays_closed_while_the_driver_is_away_again(story, node):
    node.xid(3, 48)
    story.after(1)
    node.log("", DRIVER_LOAD)
    assert story.after(1) == [("xid.fault", "reset")]
    story.edit = lambda snapshot: replace(snapshot, gpus=UNTOLD)
    assert story.after(1) == [("xid.fault", "reset")]
    node.xid(3, 48)
    assert story.after(1) == [("xid.fault", "reset"), ("xid.fault", "open")]
