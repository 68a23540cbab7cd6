"""How fast `nodevet check` reads large logs, and in how much memory.

Run as `python -m benchmarks.logs [MEGABYTES]`. The inputs are written to a temporary folder.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NODEVET = str(Path(sys.executable).with_name("nodevet"))
STORM_LINES = 500_000
_START = 1_740_000_000
_CHATTER = (
    "systemd[1]: Started Session {n} of User alice.",
    "sshd[{n}]: Accepted publickey for alice from 10.1.4.7 port {n} ssh2: ED25519 SHA256:Xk{n}vQmE",
    "slurmd[2231]: launch task StepId={n}.0 request from UID:5012 GID:5012 HOST:10.1.0.3 PORT:{n}",
    'kubelet[3310]: I0219 {n} reconciler.go:352] "Volume detached" pod="train/worker-{n}"',
    'containerd[1877]: level=info msg="RemoveContainer for {n}e1f0c9a returns successfully"',
    "CRON[{n}]: (root) CMD (command -v debian-sa1 > /dev/null && debian-sa1 1 1)",
    "kernel: [{uptime}] cni0: port 6(veth{n}) entered forwarding state",
    "kernel: [{uptime}] [UFW BLOCK] IN=eno1 OUT= SRC=10.9.1.4 DST=10.1.4.17 LEN=60 TTL=63 ID={n}",
)
_RARE = (
    "kernel: [{uptime}] mlx5_core 0000:29:00.0 ibp41s0: Link up",
    "kernel: [{uptime}] NVRM: Xid (PCI:0000:5d:00): 31, pid={n}, name=python3, Ch 00000008",
)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    megabytes: float
    output: str


def _stamp(second: int) -> str:
    return time.strftime("%b %e %H:%M:%S", time.gmtime(_START + second))


def syslog(megabytes: int) -> Iterator[str]:
    """A busy node's chatter, with a driver's line in every thousand."""
    chance = random.Random(1)
    lines = [chance.choice(_CHATTER) for _ in range(998)] + list(_RARE)
    page = "".join(f"{{stamp}} gpu017 {line}\n" for line in lines)
    while "{n}" in page:
        page = page.replace("{n}", str(chance.randrange(10**5)), 1)
    size = second = 0
    while size < megabytes * 10**6:
        second += 20
        text = page.replace("{stamp}", _stamp(second)).replace("{uptime}", f"{second}.104233")
        size += len(text)
        yield text


def storm() -> Iterator[str]:
    """One memory error, then every process and channel of eight GPUs torn down, over and over."""
    yield f"{_stamp(0)} gpu017 kernel: [9000.000000] NVRM: Xid (PCI:0000:18:00): 48, pid=7, DBE\n"
    for n in range(1, STORM_LINES):
        yield (
            f"{_stamp(n // 200)} gpu017 kernel: [{9000 + n / 200:.6f}] NVRM: Xid "
            f"(PCI:0000:{0x18 + n % 8 * 16:02x}:00): 45, pid={n}, name=python3, Ch {n % 64:08x}\n"
        )


def measure(*command: str) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        usage = os.wait4(process.pid, 0)[2]
    wall_s = time.perf_counter() - started
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 10**6, output)


def _write(path: Path, parts: Iterator[str]) -> str:
    with path.open("w") as file:
        file.writelines(parts)
    return str(path)


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with tempfile.TemporaryDirectory() as folder:
        path = _write(Path(folder, "syslog"), syslog(megabytes))
        grep = measure("grep", "-c", "NVRM: Xid", path)
        ours = measure(NODEVET, "check", path)
        assert "Xid 31" in ours.output, ours.output
        print(
            f"syslog of {megabytes:,} MB: {megabytes / ours.wall_s:.0f} MB/s"
            f" ({megabytes / ours.cpu_s:.0f} MB/s of CPU time; target 200),"
            f" {ours.megabytes:.0f} MB of memory (target 100),"
            f" {ours.cpu_s / grep.cpu_s:.1f} times the CPU time of grep -c"
        )
        ours = measure(NODEVET, "check", _write(Path(folder, "storm"), storm()))
        assert "Xid 48" in ours.output, ours.output
        print(
            f"storm of {STORM_LINES:,} Xids: {ours.wall_s:.1f} s"
            f" ({ours.cpu_s:.1f} s of CPU time; target 4), {ours.megabytes:.0f} MB of memory,"
            f" a report of {len(ours.output.splitlines())} lines"
        )


if __name__ == "__main__":
    main()
