"""Hostile names and log lines stay text in every output of the installed product."""

import csv
import io
import json
import re
import unicodedata
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.agent.tell.tools import Scrape
from tests.rig.node import Rig
from tests.security import outputs

# For a spreadsheet, a terminal, Textual, a page, a label or a cell, and a shell.
PAYLOAD = "=zq{}\x1b[2J\x9b\u202e\U000e0041[b][/x]<zq>\"'\\,$(id)`id`;=1|&\r\a"
HOST, PROCESS, USER, GPU, ADAPTER, LOG = (PAYLOAD.format(letter) for letter in "hpugal")
# Names that outside text cannot give; a user's stands in a line of /etc/passwd.
USER, ADAPTER = USER.replace("\r", ""), ADAPTER.replace("/", "")


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    node = Rig(tmp_path_factory.mktemp("hostile"), hostname=f"{HOST}\nzqnewline")
    node.set("gpu 3", name=GPU, serial=GPU, processes=[{"pid": 4242, "memory_bytes": 1 << 30}])
    node.set("nic mlx5_6 port 1", state="Down").set("nic mlx5_6", name=ADAPTER, firmware=ADAPTER)
    node.files["proc/4242/comm"] = f"{PROCESS}\nzqnewline"
    node.files["etc/passwd"] = f"{USER}:x:1500:1500::/:/bin/sh\n"
    node.write()
    node.xid(3, 48, f"pid=4242, name={LOG.replace('{', '{{')}", ago=0)
    return outputs.gather(node, node.stage(), "xid.fault", "ib.port-down")


def terminal(text):
    active = {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp")}
    assert active <= {"\n"}
    assert not re.search(r"^\s*zqnewline", text, re.M)


def wrapped(text):
    terminal(text.replace("zqnewline", ""))


def screen(text):
    wrapped(text)
    for letter in "hpug":
        assert re.search(rf"=zq{letter}\\x1b\[2J", text)
    assert "[b][/x]<zq>" in text


def one_line(text):
    assert re.fullmatch(r"[ -~]+\n?", text)
    assert not set(text) & set("\"'`$\\|&<>")


def nagios(text):
    words, figures = text.split(" | ")
    one_line(words)
    assert ";" not in words
    assert "zq" not in figures


def environment(text):
    for variable in text.split("\0"):
        one_line(variable)
        assert ";" not in variable


def as_json(text):
    assert text.isascii()
    terminal(text)
    json.loads(text)


def as_csv(text):
    terminal(text)
    rows = list(csv.reader(io.StringIO(text)))
    assert {len(row) for row in rows} == {len(rows[0])}
    rows += csv.reader(io.StringIO(text), delimiter=";")
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


def metrics(text):
    terminal(text)
    for sample in Scrape(text).samples:
        assert "zq" not in sample.name + "".join(sample.labels)
        terminal("".join(sample.labels.values()))


def svg(text):
    drawing = ElementTree.fromstring(text)
    wrapped("".join(drawing.itertext()))
    assert "zq" not in str([(each.tag, each.attrib) for each in drawing.iter()])


class _Page(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert "zq" not in tag + "".join(name for name, _ in attributes)
        for name, value in attributes:
            assert name in ("title", "aria-label") or "zq" not in (value or "")
            wrapped(value or "")

    def handle_data(self, data):
        wrapped(data)


def html(text):
    _Page().feed(text)


# The output, its kind, and whose text must have reached it, so that the check has work to do.
TABLE = [
    ("check", wrapped, "hgal"),
    ("check of a capture", wrapped, "hgal"),
    ("capture", wrapped, "hga"),
    ("topo", wrapped, "ha"),
    ("topo --matrix", wrapped, "a"),
    ("place", terminal, ""),
    ("incidents", wrapped, "hpugal"),
    ("why", wrapped, "ha"),
    ("history", wrapped, "a"),
    ("fleet", wrapped, "a"),
    ("agent's log", terminal, "a"),
    ("epilog", terminal, "a"),
    ("note to the owner", terminal, "a"),
    ("dashboard", screen, "hpugal"),
    ("copied from the dashboard", wrapped, "h"),
    ("check.line", one_line, "a"),
    ("check.npd", one_line, "a"),
    ("check.nagios", nagios, "a"),
    ("slurm.line", one_line, "a"),
    ("nhc.line", one_line, "a"),
    ("hook.env", environment, "ha"),
    ("check.json", as_json, "hgal"),
    ("topo.json", as_json, "a"),
    ("incidents.json", as_json, "hpugal"),
    ("why.json", as_json, "ha"),
    ("history.json", as_json, "a"),
    ("fleet.json", as_json, "a"),
    ("webhook.json", as_json, "hpugal"),
    ("hook.json", as_json, "h"),
    ("history.csv", as_csv, "a"),
    ("scrape.prom", metrics, "ga"),
    ("textfile.prom", metrics, "ga"),
    ("topo.svg", svg, "ha"),
    ("check.html", html, "hgal"),
    ("fleet.html", html, "a"),
    ("place --gres", terminal, "g"),
]


@pytest.mark.parametrize(("name", "is_inert", "sources"), TABLE, ids=[row[0] for row in TABLE])
def test_outside_text_arrives_and_stays_text(said, name, is_inert, sources):
    assert said[name]
    assert [letter for letter in sources if f"zq{letter}" not in said[name]] == []
    is_inert(said[name])


def test_a_hook_gets_no_argument_but_the_configs(said):
    assert set(said["hook's argument count"].split()) == {"0"}


@pytest.mark.parametrize("is_inert", dict.fromkeys(row[1] for row in TABLE))
def test_each_check_objects_to_the_text_as_it_came(is_inert):
    with pytest.raises((AssertionError, ValueError, ElementTree.ParseError)):
        is_inert(HOST)
