"""One simulated node, laid out on disk for the installed command to read."""

import os
import shutil
import struct
import time
import uuid

from nodevet.model.gpu import DriverState
from nodevet.sim.healthy import UPTIME_S
from nodevet.sim.scenario import Change, parse_scenario
from nodevet.sim.world import World
from tests.rig import command
from tests.rig.library import build_library
from tests.rig.nvml_table import nvml_table
from tests.rig.storage import preloaded
from tests.rig.sysfs import copy_changes, write_tree


class Rig:
    def __init__(self, folder, base="hgx-h100", **node):
        self.folder = folder
        self.root = folder / "root"
        self.table = {}  # Entries that go into the NVML table as they are.
        self.files = {}  # Text by path, to lay out under the root with the rest.
        self.scenario = parse_scenario({"base": base, "node": node}, "test")
        self.world = World(self.scenario)
        self._stale = True
        self._booted, self._boot_id = time.time() - UPTIME_S, None

    def change(self, part="", **keys):
        self.world.apply(Change(part=part, **keys))
        self._stale = True
        return self

    def set(self, part, **values):
        return self.change(part, set=values)

    def log(self, part, text, ago=600, repeat=1):
        return self.change(part, log=text, logged_s_ago=ago, repeat=repeat)

    def xid(self, gpu, code, text="pid=4242, name=python3, Ch 00000008", **when):
        return self.log(f"gpu {gpu}", f"NVRM: Xid (PCI:{{card}}): {code}, {text}", **when)

    def address(self, index):
        return self.world.snapshot.gpus[index].pci

    def write(self):
        """Lays the node out again if it has changed. A running process sees the new NVML table."""
        if self._stale:
            shutil.rmtree(self.root, ignore_errors=True)
            self._booted = time.time() - UPTIME_S
            self._lay_out(self.root)
            self._stale = False
        entries = {**nvml_table(self.world), **self.table}
        scratch = self.folder / "table.new"
        scratch.write_text(
            "".join(f"{gpu}\t{key}\t{text}\n" for (gpu, key), text in entries.items())
        )
        scratch.replace(self.folder / "table")
        return self.root

    def update(self):
        """Like `write`, but under a running agent: files change in place, and the log grows."""
        self.stage()()
        return self

    def stage(self):
        """Does the slow part of `update`, and returns what makes the change."""
        fresh = self.folder / "root.new"
        shutil.rmtree(fresh, ignore_errors=True)
        self._lay_out(fresh)
        self._stale = False
        apply = copy_changes(fresh, self.root)
        return lambda: (apply(), self.write())

    def _lay_out(self, root):
        write_tree(root, self.world, self._booted)
        for path, text in self.files.items():
            (root / path).write_text(text)
        if self._boot_id:
            (root / "proc/sys/kernel/random/boot_id").write_text(f"{self._boot_id}\n")

    def reboot(self):
        """A new boot id and an empty log. Faults in the hardware stay."""
        self._boot_id, self._stale = uuid.uuid4(), True
        del self.world.log[2:]
        return self

    def nvml_xid(self, gpu, code):
        """Raises an NVML event, and logs nothing. Fails if no process listens."""
        pipe = os.open(self.folder / "table.events", os.O_WRONLY | os.O_NONBLOCK)
        os.write(pipe, struct.pack("II", gpu, code))
        os.close(pipe)

    def environment(self):
        self.write()
        absent = [fault.call for fault in self.world.call_faults if fault.answer == "absent"]
        library = build_library(absent)
        if self.world.snapshot.driver.state is DriverState.NO_LIBRARY:
            # The loader stops at a file that is no library, even on a machine that has a real one.
            library = self.folder
            (library / "libnvidia-ml.so.1").write_text("not a library\n" * 10)
        return {
            "LD_LIBRARY_PATH": str(library),
            "LD_PRELOAD": f"{preloaded()} {os.environ.get('LD_PRELOAD', '')}".strip(),
            "NVML_RIG_TABLE": str(self.folder / "table"),
            "NVML_RIG_CALLS": str(self.folder / "calls"),
        }

    def calls(self):
        return [line.split() for line in (self.folder / "calls").read_text().splitlines()]

    def config(self, text):
        path = self.folder / "config.toml"
        path.write_text(text)
        return "--config", path

    def run(self, name, *arguments, **options):
        return command.run(name, "--root", self.root, *arguments, env=self.environment(), **options)

    def check(self, *arguments):
        return command.Checked(self.run("check", "--json", *arguments))
