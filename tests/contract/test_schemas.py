"""The published schemas against what the installed commands really print."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.contract import schemas, surface
from tests.contract.printed import CASES
from tests.rig import command

PUBLISHED = surface.PROJECT / "docs/schemas"


def published(name):
    return json.loads((PUBLISHED / f"{name}.json").read_text())


def mistakes(schema, document):
    errors = Draft202012Validator(schema).iter_errors(document)
    return sorted({f"{each.json_path}: {each.message:.200}" for each in errors})


def test_real_output_fits_the_schemas_and_fills_every_key(tmp_path):
    """One test, since only all the cases together show that no key is left untried."""
    wrong, filled, measured = [], set(), set()
    for case in CASES:
        (folder := tmp_path / case.__name__).mkdir()
        for name, document in case(folder):
            found = mistakes(published(name), document)
            found = found or mistakes(schemas.schema(name, strict=True), document)
            wrong += [f"{case.__name__}, {name}: {each}" for each in found]
            filled |= set(() if found else schemas.filled_keys(document, name))
            measured |= {f"measurement: {each}" for each in document.get("measurements", ())}
    assert not wrong, "\n".join(["see tests/contract/shapes/", *sorted(set(wrong))[:20]])
    shapes = schemas.shapes()
    every = {(name, key) for name in shapes for key in shapes[name] if not key.startswith("_")}
    assert every <= filled, f"tests/contract/printed.py never fills {sorted(every - filled)}"
    assert measured - surface.frozen() == set(), "name them in tests/contract/measurements.py"


@pytest.mark.parametrize("name", schemas.documents())
def test_each_is_a_valid_schema(name):
    Draft202012Validator.check_schema(published(name))


def test_a_schema_admits_what_a_later_release_may_add_and_nothing_that_breaks_a_reader():
    report = command.check("--demo").json
    first = report["findings"][0]
    later = {**report, "findings": [{**first, "action": "ask-a-wizard", "added": 1}]}
    assert mistakes(published("check"), later) == []
    assert len(mistakes(schemas.schema("check", strict=True), later)) == 2
    without_rule = {key: value for key, value in first.items() if key != "rule"}
    for broken in (without_rule, {**first, "device": None}, {**first, "severity": "dire"}):
        assert len(mistakes(published("check"), {**report, "findings": [broken]})) == 1


def test_every_command_with_json_names_its_schema():
    told = " ".join(shape["_printed_by"] for shape in schemas.documents().values())
    for line in surface.current():
        if line.startswith("flag:") and line.endswith(" --json"):
            name = line.removeprefix("flag: nodevet ").removesuffix(" --json")
            assert f"`{name}`" in told or name.startswith("probe ")
