import json
import socket

import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.agent.slurm.look import take_look
from nodevet.agent.slurm.reason import as_reason, our_line, rule_of
from nodevet.model.history import History, Incident
from nodevet.model.snapshot import Stall
from nodevet.rules.settings import Settings
from tests.rig.agent import Agent


def break_link(site, state="down"):
    site.node.set("gpu 3 link 5", state=state)


def blind(site):
    site.node.change("gpu 0", call="*", answer="NO_PERMISSION")


def test_a_pass_or_a_warning_says_nothing_and_asks_slurm_nothing(site):
    assert site.say("prolog") == ""
    site.node.set("gpu 0", power_limit_w=200).xid(1, 13)
    assert site.node.check().verdict == "warn"
    assert [site.say(hook) for hook in ("healthcheck", "prolog", "epilog")] == [""] * 3
    assert site.asked == []
    assert list(site.home.iterdir()) == []


def test_the_reason_leads_with_the_fault_and_changes_only_with_it(site):
    break_link(site)
    assert "drained the node: nvlink.down GPU" in site.say()
    assert site.reason[:20] == "nodevet: nvlink.down"
    assert "kept the node drained" in site.say()
    assert site.updates == ["State=DRAIN"]
    break_link(site, "up")
    site.node.xid(2, 79, "name='$(id)\", GPU has fallen off the bus.")
    site.say()
    assert site.reason[:20] == "nodevet: Xid79 GPU2:"
    assert rule_of(our_line(site.reason)) == "xid.fault"
    assert not set(site.reason) & set("'\"$\n")


def test_an_edited_reason_is_no_longer_ours():
    ours = as_reason("gpu.lost GPU3: fell off the bus; reboot")
    assert our_line(ours) == "gpu.lost GPU3: fell off the bus; reboot"
    edits = (f"{ours} RMA 77", ours.replace("reboot", "keep out"), f"NHC: {ours}", "nodevet: hold")
    assert [our_line(each) for each in (*edits, "")] == [None] * 5


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("IDLE+DRAIN", "firmware upgrade"),
        ("IDLE+DRAIN", ""),
        ("DOWN", "nodevet: is being tested"),
        ("MIXED+DRAIN", as_reason("gpu.lost GPU3: lost; reboot") + "\nRMA 77"),
    ],
)
def test_someone_elses_drain_is_neither_overwritten_nor_resumed(site, state, reason):
    site.put(state, reason).configure(resume=True, resume_after_s=0)
    assert [site.say(), site.say()] == ["", ""]
    break_link(site)
    assert "left the node as it is" in site.say()
    assert site.updates == []


@pytest.mark.parametrize("note", ["reboot issued", "reboot issued : Not responding"])
def test_what_slurm_adds_to_our_reason_leaves_it_ours(site, note):
    ours = as_reason("gpu.lost GPU3: lost; reboot")
    assert our_line(f"{ours} : RMA 77 : {note}") is None
    site.put("IDLE+DRAIN+BLOCKED", f"{ours} : {note}").configure(resume=True, resume_after_s=0)
    assert "first pass" in site.say()
    assert "back in service" in site.say()


@pytest.mark.parametrize(
    ("state", "reason", "then"),
    [
        ("DOWN+NOT_RESPONDING", "Not responding", "nodevet: nvlink.down "),
        ("DOWN+REBOOT_ISSUED", "reboot requested : reboot issued", "nodevet: nvlink.down "),
        ("MIXED+REBOOT_REQUESTED", "new kernel\nask ada", "new kernel\nask ada : nodevet: nvl"),
        ("IDLE", f"fans : {as_reason('gpu.lost GPU3: lost')}", "fans : nodevet: nvlink.down "),
        ("DOWN+REBOOT_ISSUED", "new kernel : reboot issued", "new kernel : reboot issued : node"),
    ],
)
def test_a_reason_that_keeps_no_job_away_does_not_stop_a_drain(site, state, reason, then):
    break_link(site)
    site.put(state, reason).say()
    assert (site.slurm / "state").read_text().strip() == "IDLE+DRAIN"
    assert site.reason.startswith(then)


def test_links_may_come_up_after_slurmd_but_no_job_starts_before_them(site):
    site.node.set("host", uptime_s=40)
    break_link(site)
    assert "so soon after boot: nvlink.down" in site.say()
    assert (site.run("nhc").stdout, site.asked) == ("", [])
    site.run("prolog", exits=10)
    site.put("IDLE").node.set("gpu 1", remap_failed=True)
    assert "drained the node" in site.say()


def test_a_reason_that_cannot_be_read_is_left_alone(site):
    break_link(site)
    (site.slurm / "show.fails").write_text("Unable to contact slurm controller")
    assert "could not drain the node (scontrol show failed: Unable to contact" in site.say()
    site.run("epilog", exits=10)
    assert site.updates == []


def test_a_missing_scontrol_names_its_setting_and_the_prolog_still_refuses(site):
    break_link(site)
    said = site.configure(scontrol=str(site.slurm / "absent")).say("prolog", exits=10)
    assert "set slurm.scontrol" in said


def test_the_prolog_refuses_the_job_and_logs_one_line(site, monkeypatch):
    site.node.set("gpu 3", remap_failed=True).write()
    monkeypatch.chdir(site.node.root / "dev")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind("log")
        syslog.setblocking(False)
        said = site.say("prolog", "--root", "..", exits=10)
        assert syslog.recv(4096).decode() == f"<27>{said.strip()}"
    assert said == (
        "nodevet: prolog, job 81234: refused the job and drained the node: "
        "gpu.remap-failed GPU3: a faulty memory row could not be remapped; replace-gpu\n"
    )
    assert site.updates == ["State=DRAIN"]


def test_log_only_changes_nothing(site):
    break_link(site)
    assert "log only: would drain the node: nvlink.down" in site.say("healthcheck", "--log-only")
    site.configure(log_only=True, resume=True, resume_after_s=0)
    assert "would refuse the job" in site.say("prolog")
    assert "would tell the job's owner" in site.say("epilog")
    assert site.run("nhc").stdout == ""
    assert (site.asked, list(site.home.iterdir())) == ([], [])
    break_link(site, "up")
    site.put_ours().say()
    assert "would resume" in site.say()
    assert site.updates == []


def test_unknown_drains_only_where_the_site_asks_and_hides_no_fault(site):
    blind(site)
    assert "unknown: " in site.say("prolog")
    assert site.asked == []
    site.configure(drain_unknown=True).run("prolog", exits=10)
    assert site.reason.startswith("nodevet: unknown: ")
    site.put_ours().say()
    assert site.reason.startswith("nodevet: nvlink.down")


def test_a_short_stall_is_no_hang(site):
    site.node.change("gpu 1", call="nvmlDeviceGetPowerUsage", answer="block")
    assert "unknown: " in site.configure(prolog_timeout_s=3).say("prolog")
    assert site.asked == []
    # On a loaded machine, the call may not have begun in time to count.
    for timeout_s in (4, 12, 40):
        if (
            "drained the node"
            in site.configure(healthcheck_timeout_s=timeout_s, min_hang_s=1).say()
        ):
            break
    assert site.reason.startswith("nodevet: gpu.hung GPU1")


def test_a_short_stall_counts_once_the_agent_has_found_the_same_hang():
    stall = Stall(area="gpu", name="1", call="nvmlDeviceGetPowerUsage", seconds=5, timeout_s=6)
    snapshot = replace(simulate("hgx-h100-4", 1e9), stalls=(stall,), timeout_s=6)

    def hangs(history, min_hang_s):
        return take_look(snapshot, history, Settings(), {"gpu.hung"}, min_hang_s).report.findings

    [finding] = hangs(None, 5)
    seen = Incident(id=1, key="k", part="GPU-1", finding=finding, opened=1e9, last_seen=1e9)
    assert hangs(History(incidents=(replace(seen, closed=1e9),)), 12) == ()
    assert hangs(History(incidents=(seen,)), 12) == (finding,)


def test_a_slurm_that_does_not_answer_is_given_up_on(site):
    (site.slurm / "hangs").touch()
    blind(site)
    said = site.configure(healthcheck_timeout_s=3, drain_unknown=True).say()
    assert "scontrol show did not answer" in said


def test_a_node_is_resumed_once_it_has_stayed_healthy_if_the_site_asks(site):
    site.put_ours().configure(resume_after_s=0)
    assert [site.say(), site.say(), site.asked] == ["", "", []]
    assert "first pass" in site.configure(resume=True).say()
    assert "healthy for" in site.say()
    assert site.updates == []
    assert "back in service" in site.configure(resume=True, resume_after_s=0).say()
    assert site.updates == ["State=UNDRAIN"]


@pytest.mark.parametrize("setback", ["unknown", "failure", "reboot", "new drain"])
def test_a_setback_starts_the_wait_again(site, setback):
    site.put_ours().configure(resume=True, resume_after_s=0).say()
    if setback == "unknown":
        blind(site)
        site.say("epilog")
        site.say()
        site.node.world.call_faults.clear()
    elif setback == "failure":
        break_link(site)
        site.say()
        break_link(site, "up")
    elif setback == "reboot":
        site.node.reboot()
    else:
        site.put_ours("gpu.lost GPU1: lost; reboot")
    assert "first pass" in site.say()
    assert "State=UNDRAIN" not in site.updates


@pytest.mark.parametrize("flag", ["REBOOT_REQUESTED", "DOWN", "MAINTENANCE"])
def test_a_node_with_other_plans_is_not_resumed(site, flag):
    site.put_ours(state=f"{flag}+DRAIN").configure(resume=True, resume_after_s=0).say()
    assert f"Slurm has it as {flag}" in site.say()
    assert site.updates == []


def test_an_xid_that_can_no_longer_be_seen_is_not_cured_and_a_reboot_cures_it(site):
    site.configure(resume=True, resume_after_s=0).node.xid(2, 79)
    site.say()
    kmsg = site.node.root / "dev/kmsg"
    kmsg.unlink()
    assert "xid.fault was not checked" in site.say()
    kmsg.write_text("6,9000,900000000,-;eth0: link up\n")
    assert "xid.fault may only have been forgotten" in site.say()
    site.node.reboot()
    assert "first pass" in site.say()
    assert "back in service" in site.say()


def test_a_part_that_has_vanished_is_not_cured(site):
    site.put_ours("nvlink.c2c-down GPU0: a link is down; reboot").configure(resume=True)
    assert "no longer finds a part" in site.say()


def test_a_fault_that_keeps_coming_back_stays_drained(site):
    site.put_ours().configure(resume=True, resume_after_s=0, max_resumes=1).say()
    site.say()
    assert "failed again after 1" in site.put_ours().say()
    assert site.updates == ["State=UNDRAIN"]


@pytest.mark.parametrize("kind", ["link", "shared"])
def test_without_a_private_state_folder_a_node_is_drained_and_never_resumed(site, kind):
    if kind == "link":
        site.state_dir.symlink_to(site.home)
    else:
        site.state_dir.mkdir()
        site.state_dir.chmod(0o1777)
    break_link(site)
    assert "cannot keep state" in site.configure(resume=True, resume_after_s=0).say()
    break_link(site, "up")
    assert all("first pass" in site.say() for _ in range(2))
    assert (site.updates, list(site.state_dir.iterdir())) == (["State=DRAIN"], [])


def test_the_agents_knowledge_counts(site):
    site.configure("[agent]\nclear_after_s = 0", resume=True, resume_after_s=0)
    with Agent(site.node, *site.config) as agent:
        site.run("prolog", "--db", agent.db)
        site.node.set("gpu 3", clock_reasons=0x88).update()
        agent.incident("gpu.power-brake")
        site.node.set("gpu 3", clock_reasons=0).update()
        agent.incident("gpu.power-brake", closed=True)
        assert "told the job's owner" in site.say("epilog", "--db", agent.db)
        assert "[gpu.power-brake]" in (site.home / "nodevet-81234-gpu017.txt").read_text()
        assert site.updates == []

        site.put_ours().configure(resume=True).say()
        state = site.state_dir / "recovery.json"
        state.write_text(json.dumps({**json.loads(state.read_text()), "healthy_since": -1000}))
        assert "healthy for" in site.say("healthcheck", "--db", agent.db)
        assert "would resume" in site.say("healthcheck", "--log-only")

        assert agent.run("pause").returncode == 0
        site.node.set("gpu 3", clock_reasons=0x88).update()
        assert "paused" in site.say("healthcheck", "--db", agent.db)
        assert site.updates == []


@pytest.mark.parametrize("name", ["ALL", "gpu[1-9]", "a,b", "-x"])
def test_only_one_node_can_be_named(site, name):
    assert "not the name of one node" in site.say(SLURMD_NODENAME=name, exits=2)
