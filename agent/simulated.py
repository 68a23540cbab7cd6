"""Takes a snapshot of a simulated node. Its log goes through the same reader as a real one."""

from msgspec.structs import replace

from nodevet.agent.collectors.kernel_log import tally_records
from nodevet.evidence.kmsg import Record
from nodevet.model.snapshot import Snapshot
from nodevet.sim.healthy import UPTIME_S
from nodevet.sim.scenario import load_scenario
from nodevet.sim.world import World


def simulate(name: str, now: float, since: float | None = None) -> Snapshot:
    return snapshot_of(World(load_scenario(name)), now, since)


def snapshot_of(world: World, now: float, since: float | None = None) -> Snapshot:
    records = [Record(n, line.uptime_s, line.text, True) for n, line in enumerate(world.log)]
    log = tally_records([("simulated log", records)], now - UPTIME_S, since, gap="")
    return replace(world.snapshot, time=now, log=log)
