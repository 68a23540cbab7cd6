"""The versions that the packages and the image bundle."""

from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

LINES = (Path(__file__).parents[2] / "packaging/constraints.txt").read_text().splitlines()


def test_each_dependency_is_pinned_to_a_version_that_we_allow():
    pins = dict(line.split("==") for line in LINES if not line.startswith("#"))
    bundled = {"extra": "cuda", "python_version": "3.13"}
    declared = map(Requirement, requires("nodevet"))
    needed = [each for each in declared if not each.marker or each.marker.evaluate(bundled)]
    assert needed
    for each in needed:
        assert pins[canonicalize_name(each.name)] in each.specifier, each
