"""What the agent costs beside nvitop-exporter, and how soon it notices a fault.

    python -m benchmarks.agent [--peer nvitop-exporter] [--seconds 120] [--scrape] [--soak 600]

The node is simulated: 8 busy GPUs, 144 NVLinks and 8 ports. Its NVML answers at once, so a real
driver's time is in no figure. The peer belongs in a virtual environment of its own. It opens a
socket to an outside address, so it runs only in an empty network namespace, which needs root.
"""

import argparse
import contextlib
import http.client
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from nodevet.agent.store.writer import Store
from nodevet.model.history import WINDOW_S
from nodevet.model.metrics import device_labels, samples_of
from tests.rig.agent import Agent
from tests.rig.library import compiler
from tests.rig.node import Rig

WARM_UP_S = 10
SCRAPE_S = 15
UNLOGGED = {"NVML_RIG_CALLS": None}
WEEK_S = 7 * 86400
RATES = {
    **dict.fromkeys(("nvlink.sent_bytes", "nvlink.received_bytes"), 9_000_000 * 1024),
    **dict.fromkeys(("ib.sent_bytes", "ib.received_bytes"), 20_000_000_000),
}
# The wall clock races, while the clock that paces the agent and times its calls does not.
FAST_CLOCK = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME) {
        struct timespec steady;
        syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &steady);
        now->tv_sec += (steady.tv_sec + steady.tv_nsec / 1e9 - START) * SPEED;
    }
    return failed;
}
"""
LOST = {"type": "Missing", "why": "lost", "detail": "lost"}


def busy_node(folder: Path) -> Rig:
    folder.mkdir()
    node = Rig(folder)
    for gpu in range(8):
        node.set(f"gpu {gpu}", processes=[{"pid": 4000 + gpu, "memory_bytes": 60 << 30}])
        moving = {
            "UtilizationRates": "~90 10",
            "PowerUsage": "~550000 100000",
            "Temperature:0": "~60 4",
            "MEMORY_TEMP:0": "~65 4",
            "ClockInfo:1": "~1900 80",
            "PowerManagementLimit": "700000",
            **dict.fromkeys(("PcieThroughput:0", "PcieThroughput:1"), "~1000 1000"),
            **dict.fromkeys(("EncoderUtilization", "DecoderUtilization"), "0 1000"),
        }
        for link in range(18):
            moving |= {f"NVLINK_THROUGHPUT_DATA_{way}:{link}": "+9000000" for way in ("TX", "RX")}
        node.table |= {(gpu, key): value for key, value in moving.items()}
    return node


def send_traffic(node: Rig) -> None:
    for counter in node.root.glob("sys/class/infiniband/*/ports/1/counters/port_*_data"):
        counter.with_suffix(".new").write_text(f"{int(time.time() % 1e7) * 5_000_000_000}\n")
        counter.with_suffix(".new").replace(counter)


def record_an_hour(node: Rig) -> None:
    """The rules over time cost most once they have their whole window to read."""
    snapshot, now = node.world.snapshot, time.time()
    first, labels = samples_of(snapshot), device_labels(snapshot)
    store = Store(str(Agent(node).db), boot_id=snapshot.boot_id, now=now - WINDOW_S)
    for moment in range(int(now) - WINDOW_S, int(now), 4):
        moving = {
            series: moment % 10**7 * RATES[series.metric]
            for series in first
            if series.metric in RATES
        }
        store.record(moment, first | moving, labels, monotonic=moment)
    store.close()


def family(pid: int) -> list[psutil.Process]:
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def cpu_s(pid: int) -> float:
    """By each process's own clock, which counts nanoseconds and the threads that have ended."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in family(pid))


def pss_mb(pid: int) -> float:
    return sum(process.memory_full_info().pss for process in family(pid)) / 1e6


@contextlib.contextmanager
def peer_process(program: str | None, node: Rig) -> Iterator[int | None]:
    if program is None:
        yield None
        return
    environment = {**os.environ, **node.environment()}
    del environment["NVML_RIG_CALLS"]
    script = 'ip link set lo up && exec "$0" --interval 1 --bind-address 127.0.0.1'
    command = ["unshare", "-n", "sh", "-c", script, program]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
            if process.poll() is not None:
                raise SystemExit(f"{program} did not keep running")
        finally:
            process.kill()


def scrape(agent: Agent) -> None:
    port = int(re.findall(r"http://127.0.0.1:([0-9]+)/", agent.log)[0])
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        connection.getresponse().read()


def cost(folder: Path, peer: str | None, seconds: int, scraped: bool) -> None:
    node = busy_node(folder)
    record_an_hour(node)
    options = ("--listen", "0") if scraped else ()
    with (
        Agent(node, *options, interval=1, env=UNLOGGED) as agent,
        peer_process(peer, node) as peer_pid,
    ):
        pids = {"nodevet agent": agent.process.pid, "nvitop-exporter": peer_pid}
        pids = {name: pid for name, pid in pids.items() if pid}
        time.sleep(WARM_UP_S)
        began, before = time.monotonic(), {name: cpu_s(pid) for name, pid in pids.items()}
        for second in range(seconds):
            send_traffic(node)
            if scraped and second % SCRAPE_S == 0:
                scrape(agent)
            time.sleep(1)
        for name, pid in pids.items():
            share = (cpu_s(pid) - before[name]) / (time.monotonic() - began)
            print(f"{name:16} {share:6.2%} of a core  {pss_mb(pid):5.1f} MB PSS")
        if agent.incidents():
            raise SystemExit(f"the healthy node has incidents: {agent.log}")


def soak(folder: Path, seconds: int) -> None:
    """A week on the wall clock, at twenty samples and one logged Xid each real second."""
    node = busy_node(folder)
    (source := folder / "clock.c").write_text(FAST_CLOCK)
    numbers = [f"-DSTART={time.monotonic()}", f"-DSPEED={WEEK_S / seconds}"]
    subprocess.run(
        [*compiler(), "-shared", "-fPIC", *numbers, source, "-o", folder / "clock.so"], check=True
    )
    env = {**UNLOGGED, "LD_PRELOAD": str(folder / "clock.so")}
    with (
        Agent(node, interval=0.05, env=env) as agent,
        open(node.root / "dev/kmsg", "a") as log,
    ):
        sizes = []
        for second in range(seconds):
            card = node.address(second % 8)[:-2]
            stamp = (300_000 + second * 100) * 10**6
            print(f"4,{second + 9},{stamp},-;NVRM: Xid (PCI:{card}): 13, x", file=log, flush=True)
            send_traffic(node)
            time.sleep(1)
            if (second + 1) % max(seconds // 7, 1) == 0:
                sizes.append(f"{pss_mb(agent.process.pid):.1f}")
        print(f"MB PSS after each day, {seconds * 20:,} samples in all: {' '.join(sizes)}")


def latencies(folder: Path) -> None:
    faults: dict[str, Callable[[Rig, int], object]] = {
        "xid.fault": lambda node, n: node.xid(n, 48, ago=0),
        "gpu.lost": lambda node, n: node.set(f"gpu {n}", trouble=LOST),
        "nvlink.down": lambda node, n: node.set(f"gpu {n} link 3", state="down"),
        "ib.port-down": lambda node, n: node.set(f"nic mlx5_{n} port 1", state="Down"),
        "gpu.hung": lambda node, n: node.change(f"gpu {n}", call="*", answer="block"),
    }
    for rule, break_part in faults.items():
        node, taken = busy_node(folder / rule), []
        with Agent(node, interval=1, env=UNLOGGED) as agent:
            for number in range(3):
                break_part(node, number)
                happen = node.stage()
                time.sleep(1 + random.random())
                happen()
                began = time.time()
                agent.wait(lambda n=number: len(agent.incidents()) > n, every_s=0.02)
                taken.append(time.time() - began)
        usual, worst = statistics.median(taken), max(taken)
        print(f"{rule:16} in the database after {usual:.2f} s, at worst {worst:.2f} s")
    hung_start(folder / "driver.hung")


def hung_start(folder: Path) -> None:
    node = busy_node(folder).change(call="nvmlInitWithFlags", answer="block")
    with Agent(node, interval=1) as agent:
        agent.wait((folder / "calls").exists)
        began, taken = (folder / "calls").stat().st_mtime, []
        for severities in (("warn", "fail"), ("fail",)):
            agent.wait(
                lambda s=severities: any(i["finding"]["severity"] in s for i in agent.incidents())
            )
            taken.append(time.time() - began)
    print(
        "driver.hung      in the database after {:.2f} s, and a failure after {:.2f} s".format(
            *taken
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", help="the nvitop-exporter program")
    parser.add_argument("--seconds", type=int, default=120, help="how long to measure the cost")
    parser.add_argument("--soak", type=int, default=0, help="real seconds in which to run a week")
    parser.add_argument("--scrape", action="store_true", help="scrape the agent, but not the peer")
    parser.add_argument("--no-latency", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.seconds:
            cost(Path(folder, "cost"), options.peer, options.seconds, options.scrape)
        if not options.no_latency:
            latencies(Path(folder))
        if options.soak:
            soak(Path(folder, "soak"), options.soak)


if __name__ == "__main__":
    main()
