"""Finds the corpus of captures, which lies beside the checkout and is never copied into it."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

CORPUS = Path(os.environ.get("NODEVET_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))


class Case(NamedTuple):
    input: Path
    expected: dict


def cases(pattern):
    """Test parameters for the case folders that match, or one that skips if there is no corpus."""
    if not CORPUS.is_dir():
        reason = "no corpus beside the checkout; set NODEVET_CORPUS to its folder"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    folders = sorted(CORPUS.glob(pattern))
    assert folders, f"the corpus has no {pattern}"
    return [
        pytest.param(
            Case(next(folder.glob("input.*")), json.loads((folder / "expected.json").read_text())),
            id=folder.name,
        )
        for folder in folders
    ]
