"""Has one release make its stored files on the rig, and notes what that release reads in them.

scripts/freeze-release runs this with the release's own nodevet and its own tests/rig, so it may
import nothing else from the tests.
"""

import gzip
import hashlib
import json
import lzma
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
import time
import zlib
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

import msgspec
import tomli_w

from nodevet import __version__
from nodevet.rules.service_config import ServiceConfig
from nodevet.rules.settings import Settings, default_thresholds
from tests.rig import command
from tests.rig.agent import Agent
from tests.rig.node import Rig

HOST = "simulated-node"
JOB = "81234"
DATABASE, CAPTURE, BASELINE, CONFIG = "nodevet.db", "capture.tar.gz", "baseline.toml", "config.toml"
HOUR = 3600
_SHIFT = "import time\n_real = time.time\ntime.time = lambda: _real() + {}\n"
_CHOICES = {
    "expect": {
        "gpus": 4,
        "nvlinks_per_gpu": 18,
        "nvlink_wiring": "mesh",
        "nvswitches": 0,
        "rail_adapters": 2,
        "active_ports": 2,
        "port_rate_gbps": 400,
        "sockets": 2,
        "pcie_width": 16,
        "pcie_generation": 5,
        "power_limit_watts": 650,
        "ecc": True,
        "imex": False,
    },
    "thresholds": {"pcie_replays": 500},
    "severity": {"pcie.replays": "fail"},
    "xid": {"63": "fail"},
    "sxid": {"12028": "warn"},
    "ignore": {"devices": ["mlx5_3"], "rules": ["gdr.*"]},
    "affinity": {"near": {"each": "gpu", "needs": "port", "within": "NODE", "rate_gbps": 200}},
    "agent": {"db": "/var/lib/nodevet/site.db", "interval_s": 2, "max_db_mib": 100},
    "metrics": {"listen": 9835, "textfile": "/var/lib/node-exporter", "dcgm_names": True},
    "notify": {"webhook": "https://hooks.invalid/gpu", "command": ["logger", "-t", "gpu"]},
    "slurm": {"resume": True, "slurm_conf": "/etc/slurm/slurm.conf", "state_dir": "/run/gpu"},
}


def node_in(folder):
    return Rig(folder, "hgx-h100-4", hostname=HOST)


def clock_at(moment, folder):
    """The environment of a Python program whose clock starts from that moment."""
    site = Path(tempfile.mkdtemp(dir=folder))
    (site / "sitecustomize.py").write_text(_SHIFT.format(moment - time.time()))
    return {"PYTHONPATH": str(site)}


@contextmanager
def agent_at(moment, node):
    """Once it has recorded something. Agent's own wait goes by this process's clock."""
    agent = Agent(node, env=clock_at(moment, node.folder))
    agent.start()
    try:
        recent = "select 1 from samples where time between ? and ? limit 1"
        agent.wait(lambda: agent.query(recent, moment, moment + 600), every_s=0.3)
        yield agent
    finally:
        agent.__exit__()


def answer(arguments, folder, moment):
    """What the installed command prints about the files in the folder, at that moment."""
    result = command.run(*arguments, cwd=folder, env=clock_at(moment, folder))
    assert result.stdout, result.stderr
    return {"exit_code": result.returncode, "output": json.loads(result.stdout)}


def rows(database, query):
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        found = connection.execute(query).fetchall()
    # SQLite's versions differ in the last bit of a parsed fraction.
    return [[round(x, 4) if isinstance(x, float) else x for x in row] for row in found]


def digests(database, query):
    """For each metric, how many rows there are, and their checksum."""
    found = sorted(rows(database, query), key=lambda row: (row[0], json.dumps(row)))
    groups = {metric: list(group) for metric, group in groupby(found, key=lambda row: row[0])}
    return {
        metric: f"{len(group)} rows, {hashlib.sha256(json.dumps(group).encode()).hexdigest()[:16]}"
        for metric, group in groups.items()
    }


def _succeed(result):
    assert result.returncode == 0, result.stdout + result.stderr


def _write_config(path):
    """Every key is set, so that a later change of a default changes nothing here."""
    defaults = msgspec.to_builtins({"thresholds": default_thresholds()})
    defaults |= msgspec.to_builtins(ServiceConfig())
    known = (*Settings.__struct_fields__, *defaults)
    tables = {name: defaults.get(name, {}) | _CHOICES.get(name, {}) for name in known}
    del tables["profile"]
    tables = {n: {k: v for k, v in table.items() if v is not None} for n, table in tables.items()}
    text = tomli_w.dumps({"version": 1, "profile": BASELINE, **tables})
    path.write_text(f"# For a simulated node.\n{text}")


def _record(node):
    """A clock step, a gap and roll-ups; then a job, and incidents that end in each way."""
    for hours_ago in (2, 3):
        with agent_at(time.time() - hours_ago * HOUR, node):
            pass
    node.set("gpu 2", processes=[{"pid": 4242, "memory_bytes": 1 << 30}])
    node.files["proc/4242/cgroup"] = f"0::/system.slice/slurmstepd.scope/job_{JOB}/step_0\n"
    with Agent(node, *node.config("[agent]\nclear_after_s = 0\n")) as agent:
        node.set("gpu 1 link 3", state="down").update()
        agent.incident("nvlink.down")
        node.set("gpu 1 link 3", state="up").update()
        agent.incident("nvlink.down", closed=True)
        node.xid(0, 74, ago=0).update()
        _succeed(agent.run("ack", agent.incident("xid.fault")["id"], "--note", "reseated \u2713"))
        agent.incident("xid.fault", closed=True)
        node.set("gpu 3", temperature_c=61, ecc_corrected=7, pcie_replays=700)
        node.xid(2, 48, ago=0).update()
        agent.incident("xid.fault")
        rose = "select 1 from samples where metric = 'gpu.pcie_replays' and value = 700"
        agent.wait(lambda: agent.query(rose), every_s=0.3)
    return agent.db


def _probe(folder, database):
    try:
        from tests.rig.cuda import Cuda
    except ImportError:  # A release from before the probes.
        return False
    folder.mkdir()
    Cuda(node := node_in(folder))
    options = ("--root", node.root, "--db", database, "--gpus", "0,1")
    result = command.run("probe", "gpu", "--dcgm", "off", *options, env=node.environment())
    assert rows(database, "select 1 from measurements"), result.stdout + result.stderr
    return True


def _questions(start, end, probed):
    database = ("--json", "--db", DATABASE)
    span = (*database, "--since", f"@{start}", "--until", f"@{end}")
    return {
        "incidents": ["incidents", *database, "--since", f"@{start}"],
        "metrics": ["history", *database],
        "gauge": ["history", "gpu.temperature_c", *span, "--device", "3", "--step", "1s"],
        "counter": ["history", "gpu.pcie_replays", *span, "--device", "3", "--step", "1s"],
        "link": ["history", "nvlink.up", *span, "--device", "1", "--part", "3", "--step", "1m"],
        "roll-ups": ["history", "gpu.temperature_c", *span, "--device", "3", "--step", "1h"],
        "why": ["why", *database, "--job", JOB],
        "capture": ["check", "--json", CAPTURE],
        "config": ["check", "--json", CAPTURE, "--config", CONFIG],
        "baseline": ["baseline", "diff", BASELINE, CAPTURE, "--json"],
        "wiring": ["topo", "--json", CAPTURE],
        **({"probes": ["probe", "history", *database]} if probed else {}),
    }


def lasting(name, output):
    """A later release may judge with more rules and in other words, but reads the same facts."""
    if name == "why":
        return {key: output[key] for key in ("host", "cause", "job", "action")}
    if name == "metrics":
        return {"metrics": {each["name"]: each["kind"] for each in output["metrics"]}}
    if name == "wiring":
        return {key: output[key] for key in ("gpus", "nics", "nvlinks", "numa_nodes")}
    if "gaps" in output:  # The last one runs to the moment of asking.
        return output | {"gaps": [gap for gap in output["gaps"] if gap["to"] < output["until"]]}
    if "inventory" not in output:
        return output
    kept = ("host", "time", "verdict", "profile", "inventory", "events", "ignored")
    return {key: output[key] for key in kept} | {"findings": _problems(output["findings"])}


def _problems(findings):
    keys = ("rule", "severity", "device", "pci", "action")
    return [{key: each[key] for key in keys} for each in findings if each["severity"] != "info"]


def _views(database, end):
    """Each view by today's columns, so that a later one may have more."""
    views = {}
    for (view,) in rows(database, "select name from sqlite_master where type = 'view'"):
        names = [
            name for (name,) in rows(database, f"select name from pragma_table_info('{view}')")
        ]
        listed = ", ".join(f'"{name}"' for name in sorted(names, key=lambda x: x != "metric"))
        query = f"select {listed} from {view}"
        if "metric" in names:
            query += f" where time <= {end}"
            views[view] = {"query": query, "digests": digests(database, query)}
        else:
            views[view] = {"query": query, "rows": rows(database, query)}
    return views


def _refuse_traces_of_this_machine(folder, scratch):
    packed = rows(folder / DATABASE, "select snapshot, report from states")
    contents = [zlib.decompress(blob) for row in packed for blob in row]
    contents += [gzip.decompress((folder / CAPTURE).read_bytes())]
    contents += [path.read_bytes() for path in folder.iterdir() if path.is_file()]
    for trace in (scratch, Path.cwd(), sys.prefix, sys.base_prefix, f'"{socket.gethostname()}"'):
        assert not any(str(trace).encode() in each for each in contents), f"a file holds {trace}"


def make(target, scratch):
    (files := scratch / "files").mkdir()
    (scratch / "node").mkdir()
    node, start = node_in(scratch / "node"), int(time.time()) - 4 * HOUR
    save = ("baseline", "save", BASELINE, "--root", node.root)
    _succeed(command.run(*save, env=node.environment(), cwd=files))
    _write_config(files / CONFIG)
    database = _record(node)
    probed = _probe(scratch / "idle", database)
    node.set("gpu 1", vbios="96.00.99.00.01").set("gpu 3 pci", width=8)
    options = ("-o", CAPTURE, "--db", database, "--config", CONFIG)
    _succeed(node.run("capture", *options, cwd=files))
    parts = (database, Path(f"{database}-wal"))  # The newest rows may still be in the log.
    stored = {x.name: x.read_bytes() for x in parts if x.exists() and x.stat().st_size}
    for name, content in stored.items():
        (files / name).write_bytes(content)
    end = int(time.time()) + 1

    answers = {}
    for name, arguments in _questions(start, end, probed).items():
        said = answer(arguments, files, end + 1)
        answers[name] = {"arguments": arguments, **said, "output": lasting(name, said["output"])}
    [[schema]] = rows(files / DATABASE, "pragma user_version")
    expected = {"about": "A simulated node.", "nodevet": __version__, "database_schema": schema}
    expected |= {"made": end, "answers": answers, "views": _views(files / DATABASE, end)}
    text = msgspec.json.format(json.dumps(expected), indent=1)
    (files / "expected.json").write_text(f"{text}\n")
    _refuse_traces_of_this_machine(files, scratch)

    target.mkdir()
    for name in (CAPTURE, BASELINE, CONFIG, "expected.json"):
        shutil.copyfile(files / name, target / name)
    for name, content in stored.items():
        (target / f"{name}.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as made_in:
        make(Path(sys.argv[1]), Path(made_in))
