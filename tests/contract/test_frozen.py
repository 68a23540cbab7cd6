"""The code against the frozen list, and the generated pages against the code."""

import re

import pytest

from nodevet.rules.settings import Thresholds
from tests.contract import surface, update
from tests.contract.metrics import served_metrics

RUN = "run scripts/update-contract"


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_that_was_promised_is_gone(current):
    assert sorted(surface.frozen() - current) == [], "programs rely on these: put them back"


def test_all_that_is_new_is_in_the_list(current):
    assert sorted(current - surface.frozen()) == [], RUN


def test_the_references_and_the_schemas_are_fresh():
    files = (path for folder in update.FOLDERS for path in (update.DOCS / folder).iterdir())
    kept = {str(path.relative_to(update.DOCS)): path.read_text("utf-8") for path in files}
    made = update.generated()
    assert [name for name in sorted(kept | made) if kept.get(name) != made.get(name)] == [], RUN


def test_the_command_adds_to_the_list_and_never_removes(current, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(surface, "FROZEN", tmp_path / "frozen.txt")
    monkeypatch.setattr(update, "DOCS", tmp_path)
    for folder in update.FOLDERS:
        (tmp_path / folder).mkdir()
    surface.FROZEN.write_text("rule: gpu.lost\nrule: gpu.withdrawn\n")
    assert update.main() == 1
    assert surface.frozen() == current | {"rule: gpu.withdrawn"}
    assert capsys.readouterr().err.endswith("gone or changed: rule: gpu.withdrawn\n")


def test_the_simulated_node_serves_every_metric_that_the_source_spells_out():
    sources = (surface.PROJECT / "nodevet/report").glob("as_metrics*.py")
    text = "".join(path.read_text("utf-8") for path in sources)
    spelt = set(re.findall(r'"((?:nodevet|DCGM_FI_DEV)_\w+)"', text))
    assert "nodevet_verdict" in spelt
    unserved = [stem for stem in spelt if not any(n.startswith(stem) for n in served_metrics())]
    assert unserved == [], "give them a series in tests/contract/metrics.py"


def test_every_threshold_is_explained():
    page = update.generated()["reference/config.md"]
    assert [name for name in Thresholds.__struct_fields__ if f"`{name}`" not in page] == []
