"""Installs the stand-ins for the fabric's tools beside a simulated node."""

import json
import sys
from pathlib import Path

from tests.rig.command import Checked, run

PROGRAMS = ("nvbandwidth", "all_reduce_perf", "all_gather_perf", "ib_write_bw", "ib_read_lat")


class FabricTools:
    """`share` gives a part's speed, as a share of a sound one's."""

    def __init__(self, node, share=None, **behaviour):
        self.node, self.folder = node, node.folder / "fabric-tools"
        self.folder.mkdir(exist_ok=True)
        gpus = {
            gpu.uuid: {"label": gpu.label, "pci": gpu.pci, "name": gpu.name}
            for gpu in node.world.snapshot.gpus
        }
        settings = {"gpus": gpus, "share": share or {}, **behaviour}
        (self.folder / "settings.json").write_text(json.dumps(settings))
        (self.folder / "calls").write_text("")
        source = Path(__file__).with_name("fabric_program.py").read_text()
        for name in PROGRAMS:
            (self.folder / name).write_text(f"#!{sys.executable} -IS\n{source}")
            (self.folder / name).chmod(0o755)

    def arguments(self, name, *more):
        return ["probe", name, "--root", self.node.root, "--tools", self.folder, *more]

    def run(self, name, *more):
        return run(*self.arguments(name, *more), env=self.node.environment())

    def probe(self, name, *more):
        return Checked(self.run(name, "--json", *more))

    @property
    def calls(self):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if "--help" not in call["command"]]
