"""Times `nodevet fleet` on a folder of simulated nodes' reports, and on a quarter and half of it.

    python -m benchmarks.fleet [--nodes N] [--keep DIR]

Each report is the real checks' verdict on a simulated node. There are three platforms, a few nodes
in a hundred have a fault or drift, and every node has its own name, time and probe figures.
"""

import argparse
import os
import pty
import random
import subprocess
import tempfile
import time
from pathlib import Path

from nodevet.model.probes import Measurement, ProbeRun
from nodevet.report.as_json import iso_time
from tests.fleet.reports import FELL_OFF, report, setting, text
from tests.rig.command import NODEVET

PLATFORMS = [
    ("dgx-h100", "gpu{0:05}"),
    ("dgx-h100", "gpu{0:05}"),
    ("dell-xe9680-a100", "ip-10-{1}-{2}-{3}"),
    ("gb200", "rack{4}-tray{5:02}"),
]
FIGURES = {"host_to_device": 52e9, "device_to_host": 54e9, "memory_copy": 2600e9}
PACES = {"dgx-h100": 1, "dell-xe9680-a100": 0.5, "gb200": 3.5}


def troubles(device: int) -> list[list[dict]]:
    gpu, nic = f"gpu {device}", f"nic mlx5_{device}"
    return [
        [{"part": gpu, "log": FELL_OFF}],
        [setting(gpu, remap_failed=True)],
        [setting(gpu, remap_pending=True)],
        [{"part": f"{gpu} link 7", "remove": True}],
        [setting(f"{nic} port 1", errors={"symbol_error": 4312 * (device + 1)})],
        [setting(f"{nic} port 1", rate_gbps=100.0)],
        [setting(f"{nic} pci", width=8)],
        [setting(gpu, vbios="96.00.61.00.01")],
        [setting(gpu, power_limit_w=250.0 + 10 * device)],
        [setting("nic *", firmware="28.39.1002")],
        [setting("host", kernel=f"6.5.{device}")],
        [setting("gpu * slot", acs_redirect=True)],
    ]


def lay_out(folder: Path, count: int) -> None:
    chance, made, now = random.Random(8), {}, time.time()
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        base, pattern = PLATFORMS[number % len(PLATFORMS)]
        own = number // 4 * 2 + number % 2 if base == "dgx-h100" else number // 4
        address = own % 7, own * 37 % 251, own * 101 % 241
        host = pattern.format(own, *address, own // 18, own % 18)
        kind = (chance.randrange(4), chance.randrange(12)) if chance.random() < 0.06 else None
        if (base, kind) not in made:
            measured = tuple(
                Measurement(name=name, value=value * PACES[base], device=f"GPU {index}")
                for name, value in FIGURES.items()
                for index in range(4 if base == "gb200" else 8)
            )
            run = ProbeRun(probe="gpu", tool="simulated", measurements=measured)
            changes = troubles(kind[0])[kind[1]] if kind else []
            made[base, kind] = report(*changes, base=base, probes=[run])
        document = made[base, kind]
        pace = PACES[base] * (0.6 if chance.random() < 0.002 else 1)
        for each in document["probes"][0]["measurements"]:
            each["value"] = FIGURES[each["name"]] * pace * chance.gauss(1, 0.01)
        if base == "gb200":
            document["configuration"]["nvlink_domain"]["cluster"] = f"{own // 18 + 1:08x}" * 4
        content = text(document, host, time=iso_time(now - chance.random() * 600))
        if (luck := chance.random()) < 0.004:
            content = f"ssh: connect to host {host} port 22: No route to host\n"
        elif luck < 0.006:
            content = content[: chance.choice((0, 4096))]
        elif luck < 0.05:
            content = f"Authorised use only.\n{content}"
        (folder / f"{host}.json").write_text(content)


def measure(*arguments: object) -> tuple[float, float, str]:
    """Wall seconds, peak MB, and what an 80x24 terminal is sent."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "80", "LINES": "24", "NO_COLOR": "1"}
    started = time.perf_counter()
    command = [NODEVET, "fleet", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = bytearray()
    try:
        while data := os.read(ours, 1 << 16):
            shown += data
    except OSError:  # The command has closed the terminal.
        os.close(ours)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1, 3), shown
    assert not shown.startswith(b"error"), shown
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, shown.decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="leave the reports in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        whole = options.keep or Path(scratch, "all")
        lay_out(whole, options.nodes)
        files = sorted(whole.iterdir())
        random.Random(8).shuffle(files)
        for share in (4, 2, 1):
            folder = Path(scratch, f"part{share}")
            folder.mkdir()
            chosen = files[: len(files) // share]
            for path in chosen:
                (folder / path.name).symlink_to(path.resolve())
            seconds, peak, screen = measure(folder)
            size = sum(path.stat().st_size for path in chosen) / 1e6
            rows = sum(max(-(-len(line) // 80), 1) for line in screen.splitlines())
            print(
                f"{len(chosen):6,} reports, {size:3.0f} MB: {seconds:.2f} s"
                f" ({seconds / len(chosen) * 1000:.2f} ms each), {peak:.0f} MB, {rows} rows of 80"
            )
        seconds, peak, _ = measure(whole, "--json", "--html", Path(scratch, "fleet.html"))
        print(f"with --json and --html: {seconds:.2f} s, {peak:.0f} MB")
        print("target: 10,000 reports in 10 s and 300 MB, on 24 rows\n")
        print(screen)


if __name__ == "__main__":
    main()
