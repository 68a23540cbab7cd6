"""Shows whether ten times the input costs more than ten times as much.

    python -m benchmarks.scale [--runs N] [--profile] [JOB...]

Each job has a process of its own, which first does its imports and fills its caches. What the job
then costs on a node of one GPU is subtracted too, so that no fixed cost hides the growth. Time is
the CPU time of the process and its workers, the least of several runs. Memory is the peak of
Python's heap in the main process. Its function calls are counted too, since other load on the
machine cannot move them. The rig's NVML answers at once, unlike a real driver.
"""

import argparse
import contextlib
import cProfile
import gc
import json
import math
import os
import pkgutil
import pstats
import re
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from msgspec.structs import replace

from nodevet.sim.world import World
from tests.rig.node import Rig

CHECKOUT = Path(__file__).parents[1]
SAMPLES = CHECKOUT / "tests" / "evidence"
NOISE = 1.25  # Growth within this factor of the input's is not called faster.


class Size(NamedTuple):
    """Adapters, CPUs, drives and saved text grow with the GPUs."""

    gpus: int
    virtual_functions: int
    pci_devices: int


# The usual node is a tenth of the large one in every part, as near as whole parts allow.
SIZES = {"tiny": Size(1, 2, 14), "1x": Size(7, 13, 100), "10x": Size(72, 128, 1000)}
LINEAR = (SIZES["10x"].gpus - SIZES["tiny"].gpus) / (SIZES["1x"].gpus - SIZES["tiny"].gpus)
JOBS = {
    "check": "check --json --root {root}",
    "check, with faults": "check --root {faulty}",
    "topo": "topo --root {root}",
    "topo --json": "topo --json --root {root}",
    "topo --matrix": "topo --matrix --root {root}",
    "topo --svg": "topo --svg - --root {root}",
    "place --gpus": "place --gpus 0 --root {root}",
    "place --count": "place --count {two} --root {root}",
    "place --count half": "place --count {half} --root {root}",
    "capture": "capture -o {folder}/out.tar.gz --root {root}",
    "capture --anonymize": "capture --anonymize -o {folder}/out.tar.gz --root {root}",
    "agent judgement": "",
    "check CAPTURE": "check --json {folder}/node.tar.gz",
    "check COPIED-TREE": "check --json {root}",
    "check LOG": "check --json {folder}/kern.log",
    "check SMI-Q": "check --json {folder}/query.txt",
    "check LSPCI": "check --json {folder}/lspci.txt",
    "check PASTES": "check --json {folder}/pastes.txt",
}
BY_PAIRS = {
    "topo --json": "lists each pair of GPUs",
    "topo --matrix": "prints a cell for each pair of parts",
}


def _share(size: Size) -> int:
    """For what there is less of than GPUs, and that grows as they do."""
    return size.gpus // 3 + 1


def _add_functions(world: World, size: Size) -> None:
    """Virtual functions of the adapters, then the CPU's own devices, which fill a real bus."""
    node = world.parts
    devices, nics = {each.address: each for each in node.pci}, list(node.nics)
    for number in range(size.virtual_functions):
        later, card = divmod(number, len(node.nics))
        owner = node.nics[card]
        address = f"{owner.pci[:7]}:{later // 8 + 1:02x}.{later % 8}"
        devices[address] = replace(devices[owner.pci], address=address, virtual_function=True)
        guid = f"51b0:0000:0001:{number:04x}"
        nics.append(replace(owner, name=f"mlx5_{len(nics)}", pci=address, guid=guid))
    own = replace(node.pci[0], class_code=0x0880, parent=None, driver="uncore")
    for number in range(size.pci_devices - len(devices)):
        address = f"00ff:{number >> 8:02x}:{number >> 3 & 31:02x}.{number & 7}"
        devices[address] = replace(own, address=address)
    # A vector for each CPU on each adapter would make the input itself grow with the square.
    pci = tuple(
        replace(device, interrupt_cpus=cpus[:1]) if isinstance(cpus, tuple) else device
        for device in map(devices.get, sorted(devices))
        for cpus in [device.interrupt_cpus]
    )
    world._node = replace(node, pci=pci, nics=tuple(nics))


def make_node(folder: Path, size: Size, faulty: bool) -> Rig:
    folder.mkdir(parents=True)
    rig = Rig(folder, "hgx-h100-gds")
    counts = dict.fromkeys(("gpus", "nics", "cpus_per_socket"), size.gpus)
    counts |= dict.fromkeys(("data_drives", "nvswitches"), _share(size))
    spec = replace(rig.scenario.node, **counts)
    rig.world = World(replace(rig.scenario, node=spec))
    _add_functions(rig.world, size)
    rig.log("", "usb 1-1: new high-speed USB device number 2", repeat=100 * size.gpus)
    for gpu in range(size.gpus if faulty else 0):
        rig.xid(gpu, (48, 74, 119, 13)[gpu % 4], repeat=10)
        rig.set(f"gpu {gpu} link {gpu % 18}", state="down")
        rig.set(f"nic mlx5_{gpu} port 1", rate_gbps=(400, 100)[gpu % 3 == 0])
        rig.set(f"gpu {gpu}", pcie_width=(16, 8)[gpu % 3 == 1], temperature_c=40 + gpu % 50)
    return rig


def _lspci(rig: Rig) -> str:
    kinds = {0x0604: "PCI bridge", 0x0302: "3D controller", 0x0207: "Infiniband controller"}
    devices = rig.world.snapshot.pci
    below = {device.parent: device.address[5:7] for device in reversed(devices)}
    text = ""
    for device in devices:
        kind = kinds.get(device.class_code, "System peripheral")
        text += f"{device.address} {kind} [{device.class_code:04x}]: "
        text += f"Device [{device.vendor:04x}:{device.device:04x}]\n"
        if bus := below.get(device.address):
            text += f"\tBus: primary={device.address[5:7]}, secondary={bus}, subordinate={bus}\n"
        text += "\t\tLnkCap:\tPort #0, Speed 32GT/s, Width x16\n"
        text += "\t\tLnkSta:\tSpeed 32GT/s, Width x16\n\n"
    return text


def _smi_query(rig: Rig) -> str:
    head, section, *_ = (SAMPLES / "state/samples/query.txt").read_text().split("\nGPU 0000")
    address = "0000" + section.partition("\n")[0]
    head = re.sub(r"(Attached GPUs *: )\d+", rf"\g<1>{len(rig.world.snapshot.gpus)}", head)
    return head + "".join(
        f"\nGPU 0000{section}".replace(address, f"0000{gpu.pci}").replace("GPU-", f"GPU-{n:x}")
        for n, gpu in enumerate(rig.world.snapshot.gpus)
    )


def _log(rig: Rig, lines: int) -> str:
    """Each Xid is minutes from the last one like it, and so is an event of its own."""
    cards, codes = [gpu.pci[:-2] for gpu in rig.world.snapshot.gpus], (13, 31, 43, 45, 63, 74, 94)
    return "".join(
        f"[{n * 9}.000000] NVRM: Xid (PCI:{cards[n // 70 % len(cards)]}): {codes[n % 7]}, Ch 8\n"
        if n % 10 == 0
        else f"[{n * 9}.000000] usb 1-1: new high-speed USB device number {n}\n"
        for n in range(lines)
    )


def prepare(folder: Path, size: Size) -> dict[str, str]:
    """Lays out one size's inputs, and returns the environment that its commands need."""
    rig, faulty = (make_node(folder / name, size, name == "faulty") for name in ("sound", "faulty"))
    faulty.write()
    rig.run("capture", "-o", folder / "node.tar.gz").check_returncode()
    pastes = "\n".join(path.read_text() for path in sorted(SAMPLES.glob("*/samples/*")))
    (folder / "pastes.txt").write_text(pastes * _share(size))
    (folder / "kern.log").write_text(_log(rig, 700 * size.gpus))
    (folder / "query.txt").write_text(_smi_query(rig))
    (folder / "lspci.txt").write_text(_lspci(rig))
    return {name: value for name, value in rig.environment().items() if name != "NVML_RIG_CALLS"}


def _command(job: str, folder: Path) -> Callable[[], object]:
    from nodevet.cli.app import build_app

    places = {"root": folder / "sound/root", "faulty": folder / "faulty/root", "folder": folder}
    gpus = SIZES[folder.name].gpus
    words = [w.format(**places, two=min(gpus, 2), half=-(-gpus // 2)) for w in JOBS[job].split()]
    command = import_module("typer.main").get_command(build_app(words))

    def run() -> None:
        context = SimpleNamespace(started=time.monotonic())
        code = command.main(words, obj=context, standalone_mode=False)
        assert code in (None, 0, 1), f"{job} exited {code}"

    return run


def _judgement(folder: Path) -> Callable[[], object]:
    """With a quarter of an hour of samples behind it, and its state written to the database."""
    from nodevet.agent.saved.inputs import read_inputs
    from nodevet.agent.service.judgement import Judgement
    from nodevet.agent.store.writer import Store
    from nodevet.model.metrics import device_labels, samples_of
    from nodevet.rules.settings import Settings

    [(_, snapshot)] = read_inputs([str(folder / "node.tar.gz")], None)
    start, samples = snapshot.time - 900, samples_of(snapshot)
    path = Path(tempfile.mkdtemp(dir=folder), "db")
    store = Store(str(path), boot_id=snapshot.boot_id, hostname="n", now=start, interval_s=30)
    for second in range(0, 900, 30):
        store.record(start + second, samples, device_labels(snapshot), second)
    judgement = Judgement(store, SimpleNamespace(announce=print))
    judgement.configure(Settings(), 60)
    return lambda: judgement.judge(snapshot, 900)


def _ready(job: str, folder: Path) -> Callable[[], object]:
    table = folder / ("faulty" if "{faulty}" in JOBS[job] else "sound") / "table"
    os.environ["NVML_RIG_TABLE"] = str(table)
    return _command(job, folder) if JOBS[job] else _judgement(folder)


def _cpu_s(run: Callable[[], object]) -> float:
    def so_far() -> float:
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()  # A worker's time counts once it has been waited for.
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    gc.collect()
    before = so_far()
    run()
    return so_far() - before


def _heap_bytes(run: Callable[[], object]) -> int:
    gc.collect()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _calls(run: Callable[[], object]) -> int:
    (profiler := cProfile.Profile()).runcall(run)
    return sum(entry.callcount for entry in profiler.getstats())


def measure(job: str, top: Path, runs: int, profile: bool) -> dict[str, tuple[float, int, int]]:
    import nodevet

    gc.set_threshold(50_000)  # As the command does.
    os.register_at_fork(after_in_child=tracemalloc.stop)
    import_module("nodevet.checks.engine")
    for module in pkgutil.walk_packages(nodevet.__path__, "nodevet."):
        if module.name.startswith(("nodevet.agent.collectors", "nodevet.evidence")):
            import_module(module.name)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        _ready(job, top / "tiny")()
        gc.freeze()
        if profile:
            (profiler := cProfile.Profile(time.process_time)).runcall(_ready(job, top / "10x"))
            pstats.Stats(profiler, stream=sys.stderr).sort_stats("cumulative").print_stats(45)
            return {}
        costs = {}
        for name in SIZES:
            run = _ready(job, top / name)
            costs[name] = min(_cpu_s(run) for _ in range(runs)), _heap_bytes(run), _calls(run)
    return costs


def _row(job: str, costs: dict[str, list[float]]) -> str:
    text, faster = f"{job:20}", []
    for at, (what, unit) in enumerate((("time", 1e-3), ("memory", 1e6), ("calls", 1e4))):
        tiny, usual, large = (costs[name][at] / unit for name in SIZES)
        growth = (large - tiny) / (usual - tiny) if usual > tiny else math.inf
        text += f"{tiny:8.1f}{usual - tiny:+8.1f}{large - tiny:+8.1f}{growth:7.1f}x"
        faster += [what] * (growth > NOISE * LINEAR)
    cause = f": it {BY_PAIRS[job]}" if job in BY_PAIRS else ""
    return text + (f"  faster in {' and '.join(faster)}{cause}" if faster else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="show where the time goes at 10x")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    if options.inside:
        print(json.dumps(measure(options.jobs[0], options.inside, options.runs, options.profile)))
        return
    with tempfile.TemporaryDirectory() as top:
        for name, size in SIZES.items():
            environment = prepare(Path(top, name), size)
        print(f"Simulated nodes. 1x: {SIZES['1x']}\n{'':17}10x: {SIZES['10x']}")
        print(f"Beyond the node of one GPU, the input grows {LINEAR:.1f}x.")
        print(f"{'':20}{'CPU, ms':^32}{'peak heap, MB':^32}{'calls, in 10,000s':^32}")
        print(f"{'':20}" + f"{'1 GPU':>8}{'1x':>8}{'10x':>8}{'growth':>8}" * 3)
        for job in options.jobs or JOBS:
            command = [sys.executable, "-m", "benchmarks.scale", job, "--inside", top]
            command += ["--runs", str(options.runs), *["--profile"] * options.profile]
            done = subprocess.run(command, env=os.environ | environment, capture_output=True)
            if done.returncode or options.profile:
                print(f"{job}:\n{done.stderr.decode()}")
            else:
                print(_row(job, json.loads(done.stdout)), flush=True)


if __name__ == "__main__":
    main()
