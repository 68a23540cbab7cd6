"""The systemd unit: as written, as systemd's tools judge it, and under a real systemd."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nodevet
from tests.rig import command
from tests.rig.agent import eventually


def setting(unit, name):
    return [line.partition("=")[2] for line in unit.splitlines() if line.startswith(f"{name}=")]


def install(*arguments):
    return command.run("service", "install", *arguments)


def test_the_unit_runs_this_installation(tmp_path):
    result = install("-o", tmp_path)
    unit = (tmp_path / "nodevet.service").read_text()
    assert unit == install("--print").stdout
    assert setting(unit, "ExecStart") == [f"{command.NODEVET} agent"]
    assert "systemctl enable --now" in result.stdout


def test_a_unit_of_the_sites_own_is_kept_unless_forced(tmp_path):
    (path := tmp_path / "nodevet.service").write_text("[Unit]\n")
    assert (install("-o", path).returncode, path.read_text()) == (2, "[Unit]\n")
    assert install("-o", path, "--force").returncode == 0
    assert install("-o", path).returncode == 0
    assert "cannot write" in install("-o", tmp_path / "absent" / "unit").stderr


def test_the_sandbox_opens_for_what_the_config_names(tmp_path):
    (config := tmp_path / "50% $a.toml").write_text("[agent]\ndb = '/home/ada/gpu logs/n.db'")
    unit = install("--print", "--config", config).stdout
    assert setting(unit, "ExecStart")[0].endswith(f'--config "{tmp_path}/50%% $$a.toml"')
    assert setting(unit, "ReadWritePaths") == ['"/home/ada/gpu logs"']
    assert setting(unit, "ProtectHome") == ["read-only"]
    config.write_text("[agent]\ndb = 'n.db'")
    assert "needs a full path" in install("--print", "--config", config).stderr


@pytest.mark.system
def test_systemd_finds_the_unit_valid_and_hardened(tmp_path):
    install("-o", tmp_path)
    for question in ("verify --recursive-errors=no", "security --offline=true --threshold=40"):
        analysis = ["systemd-analyze", *question.split(), tmp_path / "nodevet.service"]
        result = subprocess.run(analysis, capture_output=True, text=True, check=False)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout


TRIAL = """
exec >/out/log 2>&1
set -ex
show() { systemctl show --value -p "$1" nodevet; }
await() { for _ in $(seq 300); do eval "$1" && return; sleep 0.2; done; false; }
mkdir /home/ada
mount -t tmpfs ada /home/ada
systemctl start nodevet
grep ' /home/ada ro' "/proc/$(show MainPID)/mountinfo"
hostname gpu017
[ "$(nsenter --target "$(show MainPID)" --uts uname -n)" = gpu017 ]
await 'show StatusText | grep "fail: 8 GPUs, 1 incident open"'
systemctl reload nodevet
await 'grep "config is reloaded" /out/agent'
nodevet pause
await 'show StatusText | grep paused'
nodevet resume
kill -STOP "$(show MainPID)"
await '[ "$(show NRestarts)" = 1 ]'
await 'show StatusText | grep "fail: 8 GPUs, 1 incident open"'
systemctl stop nodevet
echo "stopped: $(show Result) $(show ExecMainStatus)"
setpriv --reuid 65534 nodevet incidents
"""


def skeleton(root):
    for folder in ("usr", "etc/systemd/system/nodevet.service.d", "var/tmp", "tmp", "home", "root"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "etc/os-release").write_text("ID=test\n")
    (root / "etc/machine-id").write_text("5" * 32 + "\n")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    root.chmod(0o755)


@pytest.fixture
def own_cgroups():
    """A systemd takes over the cgroups that it starts in, so it gets new ones below ours."""
    mounts = {
        "": ("/sys/fs/cgroup/unified", "/sys/fs/cgroup"),
        "name=systemd": ("/sys/fs/cgroup/systemd",),
    }
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in (m for m in mounts.get(controllers, ()) if Path(m, "cgroup.procs").exists()):
            folders.append(Path(f"{mount}{path}/nodevet-test-{os.getpid()}"))
            folders[-1].mkdir()
    yield folders

    def remove(top):
        try:
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)
        except OSError:
            return False
        return True

    for top in folders:
        eventually(lambda top=top: remove(top), f"{top} is still in use")


@pytest.mark.system
def test_under_systemd_it_starts_reloads_stops_and_is_restarted_by_the_watchdog(
    node, tmp_path, own_cgroups
):
    library = node.xid(3, 48).environment()["LD_LIBRARY_PATH"]
    skeleton(root := tmp_path / "machine")
    (out := tmp_path / "out").mkdir()
    units = root / "etc/systemd/system"
    install("-o", units)
    (units / "nodevet.service.d/test.conf").write_text(
        "[Unit]\nDefaultDependencies=no\n[Service]\nWatchdogSec=8\nRestartSec=0\nExecStart=\n"
        f"ExecStart={command.NODEVET} agent --root /rig/root --db /var/lib/nodevet/nodevet.db\n"
        f"Environment=LD_LIBRARY_PATH={library} NVML_RIG_TABLE=/rig/table\n"
        "StandardOutput=append:/out/agent\n"
    )
    (out / "trial").write_text(TRIAL)
    (units / "trial.service").write_text(
        "[Unit]\nDefaultDependencies=no\nSuccessAction=exit-force\nFailureAction=exit-force\n"
        "[Service]\nType=oneshot\nExecStart=/bin/bash /out/trial\n"
        f"Environment=PATH={Path(command.NODEVET).parent}:/usr/bin\n"
    )
    ours = {"/usr", sys.prefix, sys.base_prefix, library, str(Path(nodevet.__file__).parents[1])}
    nspawn = [
        *("systemd-nspawn", "-D", root, "--register=no", "--keep-unit", "--private-network"),
        *(f"--bind-ro={folder}" for folder in sorted(ours)),
        *(f"--bind-ro={node.folder}:/rig", f"--bind={out}:/out", "--console=pipe"),
        *("-b", "--", "--unit=trial.service"),
    ]
    script = [f"echo $$ > {shlex.quote(str(folder))}/cgroup.procs" for folder in own_cgroups]
    script += ["mount -t tmpfs tmpfs /run", f"exec {shlex.join(map(str, nspawn))}"]
    result = subprocess.run(
        ["unshare", "-m", "sh", "-ec", "\n".join(script)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    told = "\n".join([result.stderr, *(file.read_text() for file in sorted(out.iterdir()))])
    assert result.returncode == 0, told
    assert "\nstopped: success 0" in told
    assert "Xid 48" in (out / "log").read_text()
