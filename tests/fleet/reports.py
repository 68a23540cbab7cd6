"""Reports of simulated nodes, judged by the real checks, and the fleet command run on them."""

import json
import time

from msgspec.structs import replace

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.remembering import judge_with_history
from nodevet.report.as_json import dump, report_document
from nodevet.rules.settings import Settings
from nodevet.sim.scenario import parse_scenario
from nodevet.sim.world import World
from tests.rig import command

FELL_OFF = "NVRM: Xid (PCI:{card}): 79, pid=4242, name=python3, GPU has fallen off the bus."


def setting(part, **values):
    return {"part": part, "set": values}


def report(*changes, base="hgx-h100", probes=(), **node):
    scenario = parse_scenario({"base": base, "node": node, "change": list(changes)}, "test")
    snapshot = replace(snapshot_of(World(scenario), time.time()), probes=tuple(probes))
    return json.loads(dump(report_document(judge_with_history(snapshot, Settings(), None, None))))


def named(document, host, **keys):
    findings = [{**each, "host": host} for each in document["findings"]]
    return {**document, "host": host, "findings": findings, **keys}


def text(document, host, **keys):
    return dump(named(document, host, **keys)) + "\n"


def write(folder, **documents):
    folder.mkdir(exist_ok=True)
    for host, document in documents.items():
        (folder / f"{host}.json").write_text(text(document, host))
    return folder


class Fleet:
    """The result of `nodevet fleet --json`."""

    def __init__(self, *arguments, **options):
        result = command.run("fleet", "--json", *arguments, **options)
        assert result.stdout, result.stderr
        self.exit_code, self.stderr = result.returncode, result.stderr
        self.json = json.loads(result.stdout)
        self.lists = self.json["nodelist"], self.json["exclude"]
        self.verdicts = {each["node"]: each["verdict"] for each in self.json["nodes"]}
        self.unknown = [(x["kind"], x["nodeset"], x["reason"]) for x in self.json["unknown"]]
        self.notes = [(each["kind"], each["names"]) for each in self.json["notes"]]
