"""Runs the installed commands on cases that between them fill every key of every schema.

Each case yields the name of a schema with a document that was really printed or posted.
"""

import json

from tests.agent.probes.test_watch import Watching
from tests.agent.tell.tools import Receiver, fetch, metrics_url
from tests.contract.surface import PROJECT
from tests.evidence.saved import LOST, syslog
from tests.fleet import reports
from tests.released.making import DATABASE, JOB
from tests.released.sets import NAMES, Released
from tests.rig import command
from tests.rig.agent import Agent
from tests.rig.cuda import Cuda
from tests.rig.node import Rig

SAMPLES = PROJECT / "tests/evidence"
GONE = {"missing": "lost"}


def _json(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def _run(*arguments, **options):
    return _json(command.run(*arguments, "--json", **options))


def a_broken_node(folder):
    node = Rig(folder)
    yield "place", _json(node.run("place", "--json", "--local-rank", "1"))
    node.set("gpu 3", trouble=GONE).xid(3, 79).set("gpu 1 link 7", state="down")
    node.set("gpu 0", utilization_percent=100, processes=[{"pid": 4242}])
    node.change("gpu 2", call="nvmlDeviceGetRemappedRows", answer="NO_PERMISSION")
    yield "check", node.check(*node.config('[ignore]\ndevices = ["mlx5_7"]\n')).json
    yield "topo", _json(node.run("topo", "--json"))
    yield "place", _json(node.run("place", "--json", "--gpus", "0,1,4"))


def other_machines(folder):
    for base in ("gh200", "cube-mesh-v100", "hgx-h100-gds"):
        (folder / base).mkdir()
        yield "topo", _json(Rig(folder / base, base).run("topo", "--json"))
    yield "check", _run("check", "--demo")
    yield "rules", _run("rules")


def a_gres_file(folder):
    node = Rig(folder, "hgx-h100-4")
    node.set("gpu 1 link 3", state="down")
    yield "gres", (made := _json(node.run("place", "--json", "--gres")))
    (wrong := folder / "gres.conf").write_text(
        "\n".join(made["lines"]).replace("Cores=", "Cores=1")
    )
    yield "gres-check", _json(node.run("place", "--json", "--check-gres", wrong))


def saved_evidence(folder):
    lines = [syslog("Mar  3 10:00:00", LOST, host=host) for host in ("gpu017", "gpu018")]
    (folder / "two.log").write_text("\n".join(lines) + "\n")
    table = (SAMPLES / "state/samples/query.txt").read_text()
    (folder / "cut.txt").write_text(f"{lines[0]}\n{table[: len(table) // 3]}")
    (folder / "noise.txt").write_text("nothing that we know\n")
    rate = "IoType: READ XferType: GPUD Threads: 8 Throughput: {} GiB/sec\n"
    (folder / "gdsio.txt").write_text("".join(f"gpu018: {rate.format(x)}" for x in (12.5, 0.0)))
    yield "check", _run("check", "two.log", "cut.txt", "gdsio.txt", cwd=folder)
    yield "check", _run("check", "noise.txt", cwd=folder)
    for name in ("topo.txt", "lspci-tv.txt", "nccl.xml"):
        yield "topo", _run("topo", SAMPLES / "wiring/samples" / name)


def probes(folder):
    Cuda(node := Rig(folder, "hgx-h100-4")).fail("cuMemHostAlloc", 2, "OUT_OF_MEMORY")
    options = ("--root", node.root, "--db", folder / "state" / DATABASE)
    (folder / "data").mkdir()
    storage = ("storage", folder / "data", "--size", "16MiB", "--streams", "1")
    for probe in (("gpu", "--dcgm", "off", "--gpus", "0-2"), storage):
        yield "check", _run("probe", *probe, *options, env=node.environment())
    (folder / "no-tools").mkdir()
    without_tools = {**node.environment(), "PATH": str(folder / "no-tools")}
    yield "check", _run("probe", "nvlink", *options, env=without_tools)
    yield "probe-history", _run("probe", "history", *options)


def a_watched_load(folder):
    node = Rig(folder, "hgx-h100-4").set("gpu *", utilization_percent=100, clock_reasons=0x40)
    watching = Watching(node)
    node.set("gpu 2 link 4", state="down").set("gpu 1", ecc_corrected=5).xid(3, 31, ago=0)
    watching.sample()
    watching.sample()
    yield "check", watching.finish().json


def the_agents_record(folder):
    stored = Released(NAMES[0], folder)
    schemas = {
        "incidents": "incidents",
        "why": "why",
        "topo": "topo",
        "probe": "probe-history",
        "check": "check",
        "baseline": "check",
        "history": "history",
    }
    for name, asked in stored.expected["answers"].items():
        schema = "history-metrics" if name == "metrics" else schemas[asked["arguments"][0]]
        yield schema, stored.answer(*asked["arguments"])["output"]
    yield "why", stored.answer("why", "--json", "--db", DATABASE, "--at", "now")["output"]


def notifications(folder):
    server = Receiver()
    try:
        for form, schema in (("json", "notification"), ("slack", "notification-slack")):
            (folder / form).mkdir()
            node = Rig(folder / form, "hgx-h100-4").set("gpu 2", processes=[{"pid": 4242}])
            node.files["proc/4242/cgroup"] = f"0::/system.slice/slurmstepd.scope/job_{JOB}/step_0\n"
            config = node.config(f'[notify]\nwebhook = "{server.url}"\nwebhook_format = "{form}"\n')
            with Agent(node, *config, "--listen", "0", env={"no_proxy": "*"}) as agent:
                assert metrics_url(agent).endswith("/metrics")
                assert "nodevet_agent_info" in fetch(metrics_url(agent))
                node.xid(2, 48, ago=0).update()
                number = agent.incident("xid.fault")["id"]
                yield "incidents", _json(agent.run("ack", number, "--note", "reset", "--json"))
                yield from ((schema, body) for body in server.wait_for(2))
            server.requests.clear()
    finally:
        server.stop()


def a_fleet(folder):
    healthy, setting = reports.report(), reports.setting
    odd = reports.report(setting("gpu 1", vbios="96.00.00.00.01"))
    broken = reports.report(setting("gpu 1 link 3", state="down"), setting("gpu 2", trouble=GONE))
    nodes = {f"gpu{number}": healthy for number in range(4)}
    reports.write(folder, **nodes, gpu4=odd, gpu5=broken, rack1=reports.report(base="gb200"))
    (folder / "gpu6.json").write_text(reports.text(healthy, "gpu6")[:300])
    (folder / "gpu7.json").write_text(reports.text(healthy, "gpu7", schema=99))
    yield "fleet", _run("fleet", folder, "--expect", "gpu[0-8]")


CASES = (
    *(a_broken_node, other_machines, a_gres_file, saved_evidence, probes, a_watched_load),
    *(the_agents_record, notifications, a_fleet),
)
