"""Real Slurm: one node on loopback, in network, mount and process namespaces of its own."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.rig.agent import eventually

NODE = "gpu017"
USER = 65534  # nobody

_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.2)
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
RebootProgram=/bin/true
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.2 CPUs=1
PartitionName=gpu Nodes={node} Default=YES
"""
# The resolver finds nothing while 127.0.0.1 is the only address.
_START = """
set -e
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
hostname localhost
mount -t tmpfs -o mode=755 none /run
mount --bind "$0/etc" /etc/slurm
mount --bind "$0/sbin" /usr/local/sbin
mkdir /run/munge /run/slurm-state /run/slurm-spool
mungekey --create --keyfile=/run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
slurmctld -D &
(slurmd -D -N "$1" || true; [ -e "$0/rebooted" ] && slurmd -D -b -N "$1") &
touch "$0/started"
wait
"""


def _version():
    return int(subprocess.check_output(["slurmd", "-V"], text=True).split()[1].partition(".")[0])


class Cluster:
    """A context manager. Programs in `folder/sbin` are first on the scripts' PATH."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nodevet-slurm-"))  # pytest's is private.
        self.folder.chmod(0o755)
        self.home = self.folder / "home"
        for name in ("etc", "sbin", "home"):
            (self.folder / name).mkdir()
        os.chown(self.home, USER, USER)
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()  # The namespace's first process dies with it, and takes the rest.
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, settings):
        conf = _CONF.format(folder=self.folder, node=NODE) + settings
        (self.folder / "etc/slurm.conf").write_text(conf)
        if _version() >= 24:  # Or slurmd would want systemd, and this machine's cgroups.
            (self.folder / "etc/cgroup.conf").write_text("CgroupPlugin=disabled\n")
        apart = ("unshare", "-nmupf", "--kill-child", "--mount-proc")
        with open(self.folder / "start.log", "w") as log:
            self._process = subprocess.Popen(
                [*apart, "sh", "-c", _START, self.folder, NODE], stdout=log, stderr=log
            )
        self.wait((self.folder / "started").exists)
        self.wait(lambda: self.state()[0] == "idle")

    def wait(self, probe):
        def checked():
            assert self._process.poll() is None, self.log
            return probe()

        return eventually(checked, lambda: self.log, patience_s=120, every_s=0.3)

    @property
    def log(self):
        return (self.folder / "start.log").read_text()[-3000:]

    def run(self, command, user=0):
        inside = ["nsenter", f"--target={self._process.pid}", "--net", "--mount", "--uts"]
        inside += [f"--wd={self.home}", f"--setuid={user}", f"--setgid={user}"]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        result = subprocess.run(
            [*inside, *shlex.split(command)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def reboot(self, meanwhile):
        """Through scontrol. All that starts anew is slurmd, which is told that the node has."""
        self.run(f"scontrol reboot {NODE}")
        self.wait(lambda: "reboot issued" in self.state()[1])
        meanwhile()
        (self.folder / "rebooted").touch()
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == "slurmd":
                    process.terminate()

    def state(self):
        state, _, reason = self.run("sinfo --noheader --format '%T %E'").partition(" ")
        return state, reason

    def submit(self, script, options=""):
        command = f"sbatch --parsable --chdir={self.home} {options} --wrap {shlex.quote(script)}"
        return self.run(command, USER)

    def job_state(self, job):
        return self.run(f"squeue --noheader --states=all --jobs={job} --format=%T")
