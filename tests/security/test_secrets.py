"""A job's command line and environment, and the webhook's URL, reach no output and no file."""

import json
import shutil
import subprocess

import pytest

from tests.agent.tell.tools import SECRET, incident
from tests.rig import command
from tests.rig.node import Rig
from tests.security import outputs

IN_ARGUMENTS, IN_ENVIRONMENT, TOKEN = "hf_argsecret", "aws_envsecret", SECRET.rpartition("/")[2]
# The kernel logs these itself, and a capture holds part of its log.
AUDIT = f'audit: type=1309 audit(1.0:2): argc=2 a0="nvidia-smi" a1="--token={IN_ARGUMENTS}"'
BOOT = f"Kernel command line: nvidia.NVreg_X=1 rd.iscsi.password={IN_ARGUMENTS}"


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    node = Rig(tmp_path_factory.mktemp("secrets"))
    # At the 15 characters that the kernel keeps, psutil's name() turns to the command line.
    program = node.folder / f"zqtrainer-rank0-{IN_ARGUMENTS}"
    program.symlink_to(shutil.which("sh"))
    words = [program, "-c", "read -r line", f"--token={IN_ARGUMENTS}"]
    with subprocess.Popen(words, env={"KEY": IN_ENVIRONMENT}, stdin=subprocess.PIPE) as job:
        node.set("gpu 3", processes=[{"pid": job.pid, "memory_bytes": 1 << 30}])
        seen = node.log("", AUDIT).log("", BOOT).write() / f"proc/{job.pid}"
        log_xid = node.xid(3, 48, f"pid={job.pid}, name=zqtrainer-rank0", ago=0).stage()
        shutil.rmtree(seen)
        seen.symlink_to(f"/proc/{job.pid}")
        assert IN_ARGUMENTS in (seen / "cmdline").read_text()
        assert IN_ENVIRONMENT in (seen / "environ").read_text()
        return outputs.gather(node, log_xid, "xid.fault")


def test_the_search_finds_the_process_itself(said):
    for name in ("stored nodevet.db-wal", "stored rows", "stored capture", "webhook.json"):
        assert "zqtrainer-rank0" in said[name], name
    [opened] = json.loads(said["incidents.json"])["incidents"]
    assert [each["name"] for each in opened["workloads"]] == ["zqtrainer-rank0"]


@pytest.mark.parametrize("secret", [IN_ARGUMENTS, IN_ENVIRONMENT, TOKEN, "pa55word"])
def test_a_secret_is_nowhere(said, secret):
    assert [name for name, text in said.items() if secret in text] == []


def test_a_watched_commands_arguments_are_neither_shown_nor_kept(node):
    words = ("--json", "--", "sh", "-c", "true", IN_ARGUMENTS)
    result = node.run("watch", *words)
    assert "sh" in json.loads(result.stdout)["load"].values()
    assert IN_ARGUMENTS not in result.stdout + result.stderr
    kept = [path for path in node.root.glob("var/**/*") if path.is_file()]
    assert not [path for path in kept if IN_ARGUMENTS.encode() in path.read_bytes()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_url_can_be_kept_in_a_file_of_its_own(tmp_path, outlets, receiver, encoding):
    server = receiver()
    (private := tmp_path / "webhook").write_bytes(f"{server.url}\r\n".encode(encoding))
    outlets(notify={"webhook_file": str(private)}).announce(incident(), "opened", "gpu017")
    server.wait_for(1)
    assert server.requests[0].path == f"/{SECRET}"


@pytest.mark.parametrize(
    "mistake",
    [
        'notify = "{}"',
        '[notify]\nwebhook = ["{}"]',
        '[notify]\nwebhook = {{url = "{}"}}',
        "[notify]\nwebhook = {}",
        '[notify]\nwebhook = "{} "x',
        '[notify]\nwebhook = "x{}"',
        '[notify]\nwebhook_format = "{}"',
        '[notify]\ncommand = "curl -d @- {}"',
        '[notify]\ncommand = ["curl -d @- {}"]',
        '[notify]\ncommand = ["{}"]',
        '[notify]\nwebhook_file = "{}"',
        '[notify]\nwebhook_file = "/dev/null"\nwebhook = "{}"',
        '[[notify]]\nwebhook = "{}"',
    ],
)
def test_a_mistake_in_the_config_is_named_without_the_token(tmp_path, mistake):
    (config := tmp_path / "c.toml").write_text(mistake.format(f"http://127.0.0.1:1/{TOKEN}"))
    result = command.run("agent", "--root", tmp_path, "--config", config)
    assert result.returncode == 2
    assert "notify" in result.stderr or "line 2" in result.stderr
    assert TOKEN not in result.stderr
