"""A file server's trouble reaches every node at once, so only what lasts may drain one."""

import json

import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import simulate
from nodevet.agent.slurm.log import Log
from nodevet.agent.slurm.look import take_look
from nodevet.agent.slurm.memory import Memory
from nodevet.agent.slurm.outages import with_lasting_outages
from nodevet.model.history import History, Incident
from nodevet.model.storage import Mount
from nodevet.rules.settings import Settings
from tests.agent.slurm.hooks import Site


@pytest.fixture
def site(rig):
    return Site(rig("desktop", shares=["nfs"]))


def let_pass(folder, seconds):
    file = folder / "outages.json"
    outages = json.loads(file.read_text())
    for outage in outages.values():
        outage.update(first=outage["first"] - seconds, last=outage["last"] - seconds)
    file.write_text(json.dumps(outages))


def test_a_server_that_comes_back_drains_nothing_and_one_that_stays_away_does(site):
    site.node.set("mount /home", answers=False, error="EIO")
    assert "/home gives EIO; it counts after 2 min" in site.say("epilog")
    let_pass(site.state_dir, 300)
    site.node.set("mount /home", answers=True, error="")
    assert site.say() == ""
    site.node.set("mount /home", answers=False, error="EIO")
    site.say()
    assert site.asked == []
    let_pass(site.state_dir, 300)
    assert "drained the node: storage.mount-stale /home" in site.say()


def test_a_stale_mount_drains_at_once(site):
    site.node.set("mount /home", answers=False, error="ESTALE")
    site.run("prolog", exits=10)


def look(folder, silent_s, history=None, boot="a"):
    mount = Mount(mount="/d", device="f:/d", filesystem="nfs", answers=False, silent_s=silent_s)
    snapshot = replace(simulate("desktop", 1e9), mounts=(mount,), boot_id=boot)
    log = Log(str(folder / "log"), "test")
    snapshot = with_lasting_outages(snapshot, history, Memory(str(folder), log), log)
    return take_look(snapshot, history, Settings(), {"storage.mount-stale"}, 12).report.findings


@pytest.mark.parametrize(
    ("gap_s", "silent_s", "boot", "severities"),
    [
        (300, 10, "a", ["fail"]),
        (300, 6.2, "a", ["fail"]),  # All that NHC's timeout allows.
        (60, 10, "a", []),  # A failover.
        (300, 2.5, "a", []),  # A prolog's wait.
        (86400, 10, "a", []),
        (300, 10, "b", []),
    ],
)
def test_silence_fails_at_a_second_look_that_is_neither_too_soon_nor_too_late(
    tmp_path, gap_s, silent_s, boot, severities
):
    folder = tmp_path / "state"
    assert look(folder, 10) == ()
    let_pass(folder, gap_s)
    assert [each.severity.value for each in look(folder, silent_s, boot=boot)] == severities


def test_a_prolog_refuses_once_the_agent_has_seen_the_silence_last(tmp_path):
    look(earlier := tmp_path / "earlier", 10)
    let_pass(earlier, 300)
    [finding] = look(earlier, 10)

    def prolog(age_s):
        seen = Incident(
            id=1, key="k", part="/d", finding=finding, opened=1e9 - age_s, last_seen=1e9
        )
        return look(tmp_path / "state", 2.5, History(incidents=(seen,)))

    assert prolog(30) == ()
    assert [each.severity.value for each in prolog(130)] == ["fail"]
