"""The packaged alert rules and dashboard, against real Prometheus and real agents."""

import itertools
import json
import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.agent.tell.tools import eventually, fetch_once_up, free_port, metrics_url, running
from tests.rig.agent import Agent

PROJECT = Path(__file__).parents[2]
RULES = PROJECT / "packaging/prometheus"
MANUAL = (PROJECT / "docs/prometheus.md").read_text()
DASHBOARD = json.loads((PROJECT / "packaging/grafana/fleet.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}


def test_each_alert_is_tested_and_in_the_manual():
    alerts = set(re.findall(r"- alert: (\w+)", (RULES / "alerts.yml").read_text()))
    for text in ((RULES / "alerts.test.yml").read_text(), MANUAL):
        assert set(re.findall(r"\bNodevet\w+", text)) == alerts


def test_rules_and_panels_use_only_metrics_that_the_reference_lists():
    reference = (PROJECT / "docs/reference/metrics.md").read_text()
    text = (RULES / "alerts.yml").read_text() + json.dumps(DASHBOARD)
    assert set(re.findall(r"nodevet_\w+", text)) <= set(re.findall(r"nodevet_\w+", reference))


def test_panels_fit_the_grid_and_do_not_overlap():
    cells = [
        cell
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])


@pytest.mark.system
def test_the_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", RULES / "alerts.test.yml"], check=True)


class Prometheus:
    """Configured as the manual says, and asked as Grafana would ask it."""

    def __init__(self, folder, targets):
        self._address = f"127.0.0.1:{free_port()}"
        self._variables = {"__range_s": "3600", "__range": "1h", "__rate_interval": "2m"}
        self._variables |= {"instance": ".+", "node": targets[0]}
        blocks = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
        [config] = (block for block in blocks if "scrape_configs" in block)
        config = re.sub(r"targets: .*", f"targets: {json.dumps(targets)}", config)
        (folder / "prometheus.yml").write_text(
            "global: {scrape_interval: 2s, evaluation_interval: 1s}\n"
            + config.replace("/usr/share/nodevet", str(RULES.parent))
        )
        self.command = (
            "prometheus",
            "--log.level=warn",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address={self._address}",
        )

    def query(self, expression):
        filled = re.sub(r"\$(\w+)", lambda match: self._variables[match[1]], expression)
        text = fetch_once_up(f"http://{self._address}/api/v1/query?{urlencode({'query': filled})}")
        return json.loads(text)["data"]["result"] if text else []

    def rows(self, title, *labels):
        [target] = PANELS[title]["targets"]
        return [tuple(map(each["metric"].get, labels)) for each in self.query(target["expr"])]

    def figures(self, *titles):
        results = (self.query(PANELS[title]["targets"][0]["expr"]) for title in titles)
        return [int(result[0]["value"][1]) if result else None for result in results]


@pytest.mark.system
def test_alerts_fire_and_every_query_of_the_dashboard_gives_data(rig, tmp_path):
    node, other = rig(), rig("desktop")
    config = node.config("[metrics]\ndcgm_names = true\n")
    with Agent(node, *config, "--listen", "0") as agent, Agent(other, "--listen", "0") as doomed:
        sick, dead = (metrics_url(each).split("/")[2] for each in (agent, doomed))
        server = Prometheus(tmp_path, [sick, dead])
        counts = ("Passing", "Failing", "Silent", "GPUs answering")
        with running(*server.command):
            eventually(lambda: server.figures(*counts) == [2, 0, 0, 10], 90)
            joined = "nodevet_gpu_temperature_celsius == on (instance, UUID) DCGM_FI_DEV_GPU_TEMP"
            eventually(lambda: len(server.query(joined)) == 8)
            assert server.query('ALERTS{alertname!="NodevetSilent"}') == []

            node.change("gpu 3", call="*", answer="GPU_IS_LOST").xid(5, 13, ago=0).update()
            doomed.stop(signal.SIGKILL)
            eventually(lambda: server.figures(*counts) == [0, 1, 1, 7], 90)
            [alert] = eventually(lambda: server.query('ALERTS{alertname="NodevetIncident"}'), 60)
            expected = {"alertstate": "firing", "gpu": "3", "severity": "fail", "instance": sick}
            assert expected.items() <= alert["metric"].items()
            eventually(
                lambda: server.query(f'ALERTS{{alertname="NodevetSilent",instance="{dead}"}}')
            )
            assert server.rows("Silent agents", "instance") == [(dead,)]
            incidents = ("Open incidents", "instance", "device", "rule")
            eventually(lambda: server.rows(*incidents) == [(sick, "GPU 3", "gpu.lost")])
            xids = ("Xids in this time range", "gpu", "code")
            assert eventually(lambda: server.rows(*xids)) == [("5", "13")]

            for panel in PANELS.values():
                for target in panel["targets"]:
                    assert_shows_data(server, panel, target)
            for variable in DASHBOARD["templating"]["list"][1:]:
                series, label = re.fullmatch(
                    r"label_values\((.*), (\w+)\)", variable["query"]
                ).groups()
                assert sick in [each["metric"][label] for each in server.query(series)]


def assert_shows_data(server, panel, target):
    try:
        results = eventually(lambda: server.query(target["expr"]))
    except AssertionError:
        pytest.fail(f"{panel['title']} has no data: {target['expr']}")
    labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    for step in panel.get("transformations", ()):
        labels |= set(step["options"]["indexByName"]) - {"Value"}
    assert all(labels <= set(each["metric"]) for each in results), panel["title"]
