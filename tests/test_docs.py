"""The manual's links lead somewhere, and its worked examples work."""

import re
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(CHECKOUT / "README.md")}
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if page.resolve() not in listed] == []


@pytest.fixture
def contributed(tmp_path):
    """A copy of the source, with each block of CONTRIBUTING.md added where the text says."""
    copy = tmp_path / "copy"
    shutil.copytree(CHECKOUT / "nodevet", copy / "nodevet")
    text = (CHECKOUT / "CONTRIBUTING.md").read_text()
    blocks = dict(re.findall(r"(?s)Add(?: to)?\s`([^`]+)`:\n\n```\w+\n(.*?)```", text))
    test = blocks.pop("tests/checks/test_gpu.py")
    for path, block in blocks.items():
        with open(copy / "nodevet" / path, "a") as file:
            file.write(f"\n\n{block}")
    return copy, test


def test_the_worked_examples_add_a_rule_and_a_platform(contributed, rig, monkeypatch):
    copy, test = contributed
    monkeypatch.setenv("PYTHONPATH", str(copy))
    defined = {}
    exec(test, defined)
    [example] = (value for name, value in defined.items() if name.startswith("test_"))
    example(rig())
    result = rig(product="Example G8").check()
    assert (result.json["profile"], result.verdict) == ("example-g8", "pass")
