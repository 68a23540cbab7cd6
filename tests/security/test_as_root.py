"""What each installed command does, as root, about a path that another user can change."""

import json
import os
import pwd
import shutil
import signal
import subprocess

import pytest

from tests.agent.slurm.hooks import Site
from tests.rig import command
from tests.rig.agent import Agent

pytestmark = pytest.mark.system
NOBODY = pwd.getpwnam("nobody").pw_uid
REFUSAL = "root will not use"


@pytest.fixture(autouse=True)
def _without_sudo(monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)


def give_away(*paths):
    subprocess.run(["chown", "-hR", "nobody", *paths], check=True)


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def refused(result, path):
    return result.returncode == 2 and REFUSAL in result.stderr and str(path) in result.stderr


def test_no_command_on_the_live_node_takes_a_config_that_others_can_write(node):
    option, path = node.config("")
    path.chmod(0o666)
    out = node.folder / "out"
    for words in (
        ["check"],
        ["agent"],
        ["pause"],
        ["ack", "1"],
        ["capture", "-o", out],
        ["probe", "gpu"],
        ["slurm", "install", out],
    ):
        result = command.run(*words, "--root", node.write(), option, path)
        assert refused(result, f"run: chmod go-w {path}"), (words, result.stderr)
    assert refused(command.run("service", "install", "--print", option, path), path)
    assert refused(command.run("drill", "xid-fault", "--notify", path), path)
    assert not out.exists()
    nagios = node.run("check", "--format", "nagios", option, path)
    assert (nagios.returncode, REFUSAL in nagios.stdout) == (3, True)
    assert command.run("check", "--demo", option, path).returncode == 1


def test_the_default_config_and_the_baseline_that_it_names_are_guarded(node):
    folder = node.write() / "etc/nodevet"
    folder.mkdir()
    saved = command.run(
        "baseline", "save", folder / "good.toml", "--root", node.root, env=node.environment()
    )
    assert saved.returncode == 0
    (folder / "config.toml").write_text('profile = "good.toml"')
    assert node.check().verdict == "pass"
    give_away(folder / "good.toml")
    assert refused(node.run("check"), folder / "good.toml")
    give_away(folder)
    assert refused(node.run("check"), f"{folder} belongs to user nobody")
    give_away(node.root)  # Now it is somebody's copy of a node.
    assert node.check().verdict == "pass"
    assert refused(node.run("agent"), "--root")


def test_anothers_database_can_be_read_but_is_never_written_or_believed(node):
    with Agent(node.xid(3, 79)) as agent:
        agent.incident("xid.fault")
    assert agent.run("ack", "1").returncode == 0
    usual = node.root / "var/lib/nodevet"
    shutil.copytree(agent.db.parent, usual)
    assert node.check().verdict == "pass"
    assert node.run("capture", "-o", usual / "node.tar.gz").returncode == 0

    give_away(usual)
    db, before = usual / "nodevet.db", (usual / "nodevet.db").read_bytes()
    checked = node.check()
    assert checked.verdict == "fail"
    assert f"going on without the agent's history: {REFUSAL}" in checked.stderr
    for words in (["check"], ["agent"], ["ack", "1"], ["pause"], ["resume"], ["probe", "gpu"]):
        result = command.run(*words, "--root", node.root, "--db", db, env=node.environment())
        assert refused(result, usual), (words, result.stderr)
    assert db.read_bytes() == before
    assert "xid.fault" in command.run("incidents", "--db", db).stdout
    assert "Xid 79" in command.run("why", "--db", db).stdout
    assert command.check(usual / "node.tar.gz").verdict == "pass"


def test_a_hook_is_refused_at_the_start_and_again_if_it_changes_hands(node):
    ran = node.folder / "ran"
    hook = script(node.folder / "hook", f"touch {ran}")
    config = node.config(f'[notify]\ncommand = ["{hook}"]')
    with Agent(node, *config) as agent:
        give_away(hook)
        node.xid(3, 79, ago=0).update()
        agent.wait(lambda: f"run: chown root {hook}" in agent.log)
        config[1].chmod(0o666)
        agent.process.send_signal(signal.SIGHUP)
        agent.wait(lambda: f"the old config stays in force: {REFUSAL}" in agent.log)
    config[1].chmod(0o644)
    assert refused(node.run("agent", *config), hook)
    assert not ran.exists()


def test_the_textfile_folder_may_be_node_exporters_but_not_lead_elsewhere(node):
    home, private = node.folder / "prometheus", node.folder / "private"
    (folder := home / "textfiles").mkdir(parents=True)
    private.mkdir()
    give_away(home)
    config = node.config(f'[metrics]\ntextfile = "{folder}"')
    with Agent(node, *config) as agent:
        agent.wait((folder / "nodevet.prom").exists)
        folder.rename(home / "old")
        (link := home / "link").symlink_to(private)
        give_away(link)
        link.rename(folder)
    assert list(private.iterdir()) == []
    assert refused(node.run("agent", *config), f"the link {folder} belongs to user nobody")


def test_a_probe_does_not_run_anothers_tool_and_says_so(node):
    ran = node.folder / "ran"
    give_away(tool := script(node.folder / "tools/dcgmi", f"touch {ran}"))
    options = ["--json", "--root", node.root, "--tools", tool.parent]
    result = command.run("probe", "gpu", *options, env=node.environment())
    assert f"chown root {tool}" in json.dumps(json.loads(result.stdout)["not_checked"])
    assert not ran.exists()


@pytest.mark.parametrize("theirs", ["config", "database"])
def test_a_refusal_never_drains_a_node_or_holds_a_job(node, theirs):
    site, scripts = Site(node.xid(3, 79)), node.folder / "scripts"
    db = node.folder / "state/nodevet.db"
    with Agent(node) as agent:
        agent.incident("xid.fault")
    agent.run("ack", "1")
    site.configure(f'[agent]\ndb = "{db}"', drain_unknown=True)
    assert command.run("slurm", "install", scripts, "--root", node.root, *site.config).stdout
    give_away(site.config[1] if theirs == "config" else db)
    # The scripts set PATH, so only a function can keep their complaint out of the real syslog.
    with_logger = ["sh", "-c", 'logger() { echo "$*"; }; . "$0"']
    environment = {**os.environ, **node.environment(), **site.job()}
    for name in ("healthcheck", "prolog", "epilog"):
        result = subprocess.run(
            [*with_logger, scripts / name], env=environment, capture_output=True, check=True
        )
        assert f"the node was not checked (exit 2): error: {REFUSAL}" in result.stdout.decode()
    assert site.asked == []


def test_slurms_hooks_use_no_scontrol_or_state_that_others_can_change(node):
    site = Site(node.xid(3, 79))
    (shared := node.folder / "shared").mkdir()
    give_away(site.slurm / "scontrol", shared)
    said = site.configure(state_dir=str(shared / "state")).say()
    assert f"could not drain the node ({REFUSAL} the program" in said
    assert f"{shared} belongs to user nobody" in said
    assert (site.asked, list(shared.iterdir())) == ([], [])


def test_sudo_vouches_for_a_check_but_not_for_what_slurm_will_run_later(node):
    option, path = node.config("")
    give_away(path)
    sudo = {**node.environment(), "SUDO_UID": str(NOBODY)}
    assert command.run("check", "--root", node.root, option, path, env=sudo).returncode == 0
    install = command.run("slurm", "install", node.folder / "out", option, path, env=sudo)
    assert refused(install, path)
