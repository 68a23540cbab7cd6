"""Gathers everything that the installed product says or stores about one faulty node."""

import json
import os
import sqlite3
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from nodevet.tui.feeds.database import DatabaseFeed
from tests.agent.slurm.hooks import Site
from tests.agent.tell.tools import Receiver, Scrape, fetch, metrics_url
from tests.rig import command
from tests.rig.agent import Agent
from tests.tui.driving import dashboard, piloted

_HOOK = 'cd "$0"; cat >> hook.stdin; env -0 >> hook.env; echo "$#" >> hook.count'
_LIVE = {
    "check": "check -v",
    "check.json": "check --json",
    "check.line": "check --format line",
    "check.nagios": "check --format nagios",
    "check.npd": "check --format npd",
    "check --html": "check --html {0}/check.html",
    "topo": "topo",
    "topo --matrix": "topo --matrix",
    "topo.json": "topo --json",
    "topo.svg": "topo --svg -",
    "place": "place --count 2",
    "place --gres": "place --gres --node-name gpu017",
    "capture": "capture -o {0}/fleet/node.tar.gz",
}
_RECORDED = {
    "incidents": "incidents -v",
    "incidents.json": "incidents --json",
    "why": "why -v",
    "why.json": "why --json",
    "history": "history ib.active",
    "history.csv": "history ib.active --csv",
    "history.json": "history ib.active --json",
}
_AFTERWARDS = {
    "check of a capture": "check -v {0}/fleet/node.tar.gz",
    "fleet": "fleet -v {0}/fleet",
    "fleet.json": "fleet --json {0}/fleet",
    "fleet.html": "fleet --html - {0}/fleet",
}


def gather(node, break_gpu, *rules):
    """Text by the name of its output. After `break_gpu`, `rules` must each open an incident."""
    folder, server, site = node.folder, Receiver(), Site(node)
    (folder / "fleet").mkdir()
    hook = json.dumps(["sh", "-c", _HOOK, str(folder)])
    url = server.url.replace("//", "//ada:pa55word@")
    site.configure(
        f'[metrics]\ntextfile = "{folder}"\n[notify]\nwebhook = "{url}"\ncommand = {hook}'
    )
    try:
        with Agent(node, *site.config, "--listen", "0", env={"no_proxy": "*"}) as agent:
            said = _watch(agent, server, break_gpu, rules)
    finally:
        server.stop()
    said["agent's log"] = agent.log
    live = ("--root", node.root, "--db", agent.db, *site.config)
    environment = node.environment()

    def run(words, *options):
        if words.startswith(("topo", "place")):
            options = (*options[:2], *options[4:])  # They take no --db.
        result = command.run(*words.format(folder).split(), *options, env=environment)
        assert result.returncode in (0, 1) or "nagios" in words, (words, result.stderr)
        return result.stdout

    with ThreadPoolExecutor(2) as pool:
        for table, options in ((_LIVE, live), (_RECORDED, live), (_AFTERWARDS, ())):
            texts = pool.map(lambda words, options=options: run(words, *options), table.values())
            said |= zip(table, texts, strict=True)
    said["check.html"] = (folder / "check.html").read_text()
    said["epilog"] = site.say("epilog", "--db", agent.db)
    said["slurm.line"] = site.reason
    said["nhc.line"] = site.run("nhc", "--db", agent.db, exits=10).stdout
    said["note to the owner"] = "".join(path.read_text() for path in site.home.iterdir())
    said["stored capture"] = _unpacked(folder / "fleet/node.tar.gz")
    said["stored rows"] = _rows(agent.db)
    _look_at_dashboard(agent.db, said)
    return said


def _watch(agent, server, break_gpu, rules):
    folder = agent.node.folder
    textfile = folder / "nodevet.prom"

    def published(name, **labels):
        return textfile.exists() and Scrape(textfile.read_text()).find(name, **labels)

    # An incident does not wait for a slow driver, and its notice would lack the GPU's names.
    agent.wait(lambda: agent.query("select 1 from workloads"))
    agent.wait(lambda: published("nodevet_gpu_info"))
    break_gpu()
    for rule in rules:
        agent.incident(rule)
    count = len(server.wait_for(len(rules)))
    ran = folder / "hook.count"
    agent.wait(lambda: ran.exists() and len(ran.read_text().split()) >= count)
    agent.wait(lambda: all(published("nodevet_finding", rule=rule) for rule in rules))
    names = ("nodevet.db", "nodevet.db-wal", "nodevet.db-shm")
    variables = (folder / "hook.env").read_bytes().decode(errors="replace").split("\0")
    return {
        "scrape.prom": fetch(metrics_url(agent)),
        "textfile.prom": textfile.read_text(),
        "webhook.json": json.dumps([request.json for request in server.requests]),
        "hook.json": (folder / "hook.stdin").read_text().partition("\n")[0],
        "hook.env": "\0".join(
            each for each in variables if each.startswith("NODEVET_") and each not in _ours()
        ),
        "hook's argument count": ran.read_text(),
        **{f"stored {n}": agent.db.with_name(n).read_bytes().decode("latin-1") for n in names},
    }


def _ours():
    return {f"{name}={value}" for name, value in os.environ.items()}


def _unpacked(path):
    with tarfile.open(path) as archive:
        files = [archive.extractfile(member) for member in archive if member.isfile()]
        text = b"\n".join(file.read() for file in files)
    return text.decode("latin-1")


def _rows(path):
    """A search of the file's bytes would miss what is compressed."""
    found = []
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        for (table,) in db.execute(
            "select name from sqlite_master where type = 'table'"
        ).fetchall():
            for value in (value for row in db.execute(f"select * from {table}") for value in row):
                try:
                    found.append(zlib.decompress(value).decode("latin-1"))
                except (TypeError, zlib.error):
                    found.append(str(value))
    return "\n".join(found)


@piloted
async def _look_at_dashboard(db, said):
    async with dashboard(DatabaseFeed(str(db)), size=(220, 60)) as operator:
        screens = [await operator.press(key) for key in ("1", "enter", "2", "3", "4", "5", "6")]
        screens += [await operator.press(key) for key in ("4", "enter", "c", "down", "c")]
        said["dashboard"] = "\n".join(screens)
        said["copied from the dashboard"] = "\n".join(operator.app.copied)
