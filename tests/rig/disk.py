"""A real folder, with faults that disk.c puts beneath the probe's system calls."""

import os
import subprocess
from pathlib import Path

import psutil

from tests.rig import command
from tests.rig.agent import eventually, is_running
from tests.rig.library import preloadable


class Disk:
    def __init__(self, node, probe="storage", *words):
        self.node, self.env = node, {}
        self.folder = node.folder.resolve() / "data set"
        self.folder.mkdir()
        (self.folder / "theirs").write_text("someone's work")
        self.hung = node.folder / "hung"
        self.words = ["probe", probe, "--root", node.root, "--db", node.folder / "db", *words]

    def environment(self, faults=""):
        env = self.node.environment() | self.env
        return env | {
            "LD_PRELOAD": f"{preloadable('disk')} {env.get('LD_PRELOAD', '')}",
            "DISK_FOLDER": str(self.folder),
            "DISK_FAULTS": faults,
            "DISK_HUNG": str(self.hung),
        }

    def run(self, *words, faults="", folder=None, **options):
        words = [*self.words, self.folder if folder is None else folder, *words]
        result = command.run(*words, env=self.environment(faults), **options)
        assert self.is_as_it_was()
        return result

    def probe(self, *words, **options):
        return command.Checked(self.run("--json", *words, **options))

    def start(self, *words, faults=""):
        """Returns once something hangs, with nodevet's process and those that it started."""
        words = [command.NODEVET, *self.words, self.folder, "--json", *words]
        process = psutil.Popen(
            list(map(str, words)),
            env=os.environ | self.environment(faults),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        eventually(self.hung.exists, "a call to hang")
        return process, process.children(recursive=True)

    def is_as_it_was(self):
        theirs = (self.folder / "theirs").read_text()
        return os.listdir(self.folder) == ["theirs"] and theirs == "someone's work"


def wait_for_end_of(processes):
    eventually(lambda: not any(map(is_running, processes)), "the probe's processes to end")


def mount_source(folder):
    """The block device that a real folder is on, or None."""
    number = os.stat(folder).st_dev
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        if os.major(number) and line.split()[2] == f"{os.major(number)}:{os.minor(number)}":
            return line.partition(" - ")[2].split()[1]
    return None
