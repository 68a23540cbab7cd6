"""Ten minutes of a simulated node, judged by the real checks and held in a real ring."""

import functools

from msgspec.structs import replace

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.checks.incidents import NEW, Tracker
from nodevet.model.gpu import GpuProcess
from nodevet.model.history import Workload
from nodevet.model.metrics import gpu_key
from nodevet.model.reading import Missing, Why
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import parse_scenario
from nodevet.sim.world import World
from nodevet.tui.ring import Ring

NOW = 1_767_268_800  # Noon, UTC.
START, BROKE = NOW - 600, NOW - 180
# A fixed few, so that a new rule changes no screen.
RULES = {"gpu.none", "gpu.lost", "gpu.temperature", "nvlink.down", "pcie.width", "ib.port-down"}
XID = "NVRM: Xid (PCI:{card}): 79, pid=4242, name=python3, GPU has fallen off the bus."
LOST = Missing(Why.LOST, "GPU is lost")
FALLS_OFF = {"part": "gpu 3", "log": XID, "logged_s_ago": NOW - BROKE}


def _working(gpu, moment, name):
    def carried(link):
        sent = (moment - START) * (gpu.index + 1) * 10**9
        return replace(link, sent_bytes=sent, received_bytes=sent) if link.is_up else link

    cpus = tuple(range(16)) if gpu.index < 4 or gpu.index == 6 else tuple(range(16, 32))
    process = GpuProcess(
        pid=100 + gpu.index, name=name, user="ada", cpus=cpus, memory_bytes=9 << 30
    )
    links = gpu.nvlinks
    return replace(
        gpu,
        utilization_percent=50 + (moment - START) // 15,
        temperature_c=50 + gpu.index,
        memory_used_bytes=10 << 30,
        clock_reasons=0,
        nvlinks=links if isinstance(links, Missing) else tuple(map(carried, links)),
        processes=(process,),
    )


class Story:
    """A feed. The changes happen at BROKE, and so does the loss of the GPU that `lost` names."""

    name, live = "test", True

    def __init__(self, base="hgx-h100", changes=(), lost=None, process="train", **node):
        self.ring, self.incidents, self.acknowledged = Ring(), {}, []
        tracker = Tracker(clear_after_s=60)
        before, after = (
            World(parse_scenario({"base": base, "node": node, "change": list(each)}, "test"))
            for each in ((), changes)
        )
        states = {False: snapshot_of(before, NOW), True: snapshot_of(after, NOW)}
        for moment in range(START, NOW + 1, 10):
            snapshot = states[broken := moment >= BROKE]
            gpus = [_working(gpu, moment, process) for gpu in snapshot.gpus]
            if broken and lost is not None:
                gone = gpus[lost]
                gpus[lost] = type(gone)(index=lost, pci=gone.pci, uuid=gone.uuid, trouble=LOST)
            snapshot = replace(snapshot, time=moment, gpus=tuple(gpus))
            jobs = tuple(
                Workload(pid=100 + gpu.index, gpu=gpu_key(gpu), user="ada", slurm_job="77")
                for gpu in gpus
                if gpu.trouble is None
            )
            if moment in (START, START + 60, BROKE, BROKE + 60):
                report = judge(snapshot, Settings(), RULES)
                known = list(self.incidents.values())
                for _, incident in tracker.step(report, snapshot, known, jobs, moment):
                    number = len(self.incidents) + 1 if incident.id == NEW else incident.id
                    self.incidents[number] = replace(incident, id=number)
            self.ring.add(snapshot, report, jobs)

    def frame(self, at=None):
        return self.ring.frame(at, list(self.incidents.values()))

    def series(self, wanted, since, until):
        return self.ring.series(wanted, since, until)

    def acknowledge(self, incident, note):
        self.acknowledged.append((incident, note))

    def close(self):
        pass


@functools.cache
def lost_gpu():
    return Story(changes=[FALLS_OFF], lost=3)
