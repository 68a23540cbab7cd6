"""Runs the installed hooks on a simulated node, beside a stand-in for scontrol."""

import json
import os

from nodevet.agent.slurm.reason import as_reason
from tests.rig import command

# It prints a node as Slurm 22.05 does. test_real_slurm.py runs the real one.
_SCONTROL = """#!/bin/sh
cd "${0%/*}"
echo "$*" >> asked
[ ! -e "$1.fails" ] || { cat "$1.fails" >&2; exit 1; }
[ ! -e hangs ] || exec /bin/sleep 600
case "$1 $3" in
"update State=DRAIN") echo IDLE+DRAIN > state; echo "${4#Reason=} [root@$$]" > reason ;;
"update State=UNDRAIN") echo IDLE > state; : > reason ;;
*)  echo "NodeName=$3 Arch=x86_64 CoresPerSocket=56"
    echo "   State=$(cat state) ThreadsPerCore=1 TmpDisk=0"
    [ ! -s reason ] || echo "   Reason=$(cat reason)"
    echo "   Comment=Reason=none State=IDLE" ;;
esac
"""
PATIENT = {f"{name}_timeout_s": 100 for name in ("healthcheck", "prolog", "epilog", "nhc")}


class Site:
    def __init__(self, node):
        self.node = node
        self.slurm, self.home = node.folder / "slurm", node.folder / "home"
        self.state_dir = node.folder / "slurm-state"
        self.slurm.mkdir()
        self.home.mkdir()
        (self.slurm / "scontrol").write_text(_SCONTROL)
        (self.slurm / "scontrol").chmod(0o755)
        self.put("IDLE")
        self.configure()

    def configure(self, other="", **keys):
        own = {"scontrol": str(self.slurm / "scontrol"), "state_dir": str(self.state_dir)}
        lines = (f"{k} = {json.dumps(v)}\n" for k, v in {**PATIENT, **own, **keys}.items())
        self.config = self.node.config(f"{other}\n[slurm]\n{''.join(lines)}")
        return self

    def put(self, state, reason=""):
        first, newline, rest = reason.partition("\n")
        shown = f"{first} [ada@2026-01-31T14:00:00]{newline and newline + ' ' * 10}{rest}"
        (self.slurm / "state").write_text(state)
        (self.slurm / "reason").write_text(shown if reason else "")
        return self

    def put_ours(self, line="nvlink.down GPU3: 1 of 18 NVLinks is down; reset-gpu", state=None):
        return self.put(state or "IDLE+DRAIN", as_reason(line))

    @property
    def reason(self):
        return (self.slurm / "reason").read_text().partition(" [root@")[0].strip()

    @property
    def asked(self):
        path = self.slurm / "asked"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def updates(self):
        return [line.split()[2] for line in self.asked if line.startswith("update")]

    def job(self, **more):
        return {
            "SLURM_JOB_ID": "81234",
            "SLURM_JOB_UID": str(os.getuid()),
            "SLURM_JOB_GID": str(os.getgid()),
            "SLURM_JOB_WORK_DIR": str(self.home),
            **more,
        }

    def run(self, hook, *arguments, exits=0, **variables):
        job = self.job() if hook in ("prolog", "epilog") else {}
        environment = {**self.node.environment(), "SLURMD_NODENAME": "gpu017", **job, **variables}
        options = ("--root", self.node.root, *self.config, *arguments)
        result = command.run("slurm", hook, *options, env=environment)
        assert result.returncode == exits, result.stderr
        return result

    def say(self, hook="healthcheck", *arguments, **options):
        return self.run(hook, *arguments, **options).stderr
