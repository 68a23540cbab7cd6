"""`dcgmi diag -j`, of DCGM 2, 3 and 4."""

import contextlib
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import Any

from nodevet.evidence.pieces import Piece, Text
from nodevet.evidence.probes.dcgm_results import Remark, Result, run_of
from nodevet.model.reading import Missing, Why
from nodevet.model.snapshot import Input, Snapshot

_KEY = re.compile(r'"DCGM (?:GPU )?Diagnostic"\s*:\s*')
_JSON_LINE = re.compile(r'\s*(?:["{}\]]|\[\s*(?:$|[{"\]]))')
_NAME_OR_RESULT = re.compile(
    r'"name"\s*:\s*"([^"]{1,80})"|\{\s*"(?:entity_group|gpu_ids?|info|status)"'
)
_MOST_SALVAGED = 2000
_HARDWARE_CATEGORIES = range(9, 16)
_ISOLATE_OR_RESET = (2, 6)
_CUT = "its JSON is cut short or damaged"
_DECODER = json.JSONDecoder(strict=False)


def read(text: Text) -> Iterator[Piece]:
    lines = [each for each in text.lines if _JSON_LINE.match(each.text) or _KEY.search(each.text)]
    whole = "\n".join(each.text for each in lines)
    ends = list(accumulate(len(each.text) + 1 for each in lines))
    starts = [match.end() for match in _KEY.finditer(whole)]
    for start, limit in pairwise([*starts, len(whole)]):
        stretch, trouble, cut = whole[start:limit], None, ""
        try:
            body, length = _DECODER.raw_decode(stretch)
        except (ValueError, RecursionError):
            results, length = list(_salvage(stretch)), len(stretch)
            trouble, cut = Missing(Why.FAILED, _CUT), _CUT
        else:
            results = list(_results(body))
            if isinstance(body, dict) and (error := body.get("runtime_error")):
                trouble = Missing(Why.FAILED, " ".join(str(error).split())[:300])
        first, last = (lines[bisect_right(ends, at)] for at in (start - 1, start + length - 1))
        span = (first.number, last.number)
        yield Piece(
            Input(name=text.name, format="dcgmi diag -j", lines=span, incomplete=cut),
            Snapshot(probes=(run_of(results, text.cite(first), trouble),)),
        )


def _objects(parent: Any, key: str) -> list[dict[str, Any]]:
    """DCGM 3 leaves a null in a list for each GPU that a test passed over."""
    found = parent.get(key) if isinstance(parent, dict) else None
    members = found if isinstance(found, list) else [found]
    return [each for each in members if isinstance(each, dict)]


def _results(body: Any) -> Iterator[Result]:
    for category in _objects(body, "test_categories"):
        for test in _objects(category, "tests"):
            for result in (*_objects(test, "results"), *_objects(test, "test_summary")):
                yield from _result(str(test.get("name", "unnamed"))[:80], result)


def _salvage(stretch: str) -> Iterator[Result]:
    """The results that are whole, so that a failure counts even in an excerpt."""
    test = "unnamed"
    for match in islice(_NAME_OR_RESULT.finditer(stretch), _MOST_SALVAGED):
        if match[1]:
            test = match[1]
            continue
        with contextlib.suppress(ValueError, RecursionError):
            yield from _result(test, _DECODER.raw_decode(stretch[match.start() :][:65536])[0])


def _result(test: str, result: dict[str, Any]) -> Iterator[Result]:
    if "status" not in result:
        return
    warnings = result.get("warnings")
    remarks = [Remark(warnings)] if isinstance(warnings, str) else []
    for each in _objects(result, "warnings"):
        code = each.get("error_id")
        remarks.append(
            Remark(
                str(each.get("warning") or each.get("warnings") or f"error {code}"),
                code if isinstance(code, int) else None,
                each.get("error_category") in _HARDWARE_CATEGORIES
                and each.get("error_severity") in _ISOLATE_OR_RESET,
            )
        )
    ids = result.get("gpu_id", result.get("gpu_ids"))
    if result.get("entity_group") == "GPU":
        ids = result.get("entity_id")
    gpus = [int(float(n)) for n in str(ids).split(",") if re.fullmatch(r" ?[0-9]{1,3}(\.0)?", n)]
    status = str(result["status"]).lower()
    if remarks and len(gpus) != 1:  # Only the words tell which GPU it was.
        yield from (Result(test, status, each.gpu, (each,)) for each in remarks)
    else:
        yield from (Result(test, status, gpu, tuple(remarks)) for gpu in gpus or (None,))
