"""Saved output of dcgmi diag."""

import io
import json

import pytest

from nodevet.evidence.stream import read_stream
from tests.rig.command import check
from tests.rig.dcgmi import as_json, as_table

LAYOUTS = [(as_json, 2), (as_json, 3), (as_json, 4), (as_table, 3), (as_table, 4)]
MISMATCH = (58, "On this run of the test a serious memory mismatch was detected on GPU 2.")
HOT = (40, "There were thermal violations totaling 8.0 seconds for GPU 1")
layouts = pytest.mark.parametrize(("layout", "version"), LAYOUTS)


def runs(text):
    pieces = read_stream(io.BytesIO(text.encode()), "saved", None)
    return [run for piece in pieces for run in piece.snapshot.probes]


def errors(text):
    return [(error.kind.value, error.device) for run in runs(text) for error in run.errors]


@layouts
def test_a_pass_is_read(layout, version):
    [run] = runs(f"root@gpu1:~# dcgmi diag -r 2\n{layout(version, 4)}root@gpu1:~# ")
    assert (run.errors, run.trouble, run.notes) == ((), None, ("passed: memory",))


@layouts
def test_each_failure_names_its_gpu_and_keeps_its_words(layout, version):
    text = layout(version, 4, {1: HOT, 2: MISMATCH})
    assert errors(text) == [("device", "GPU 1"), ("wrong-data", "GPU 2")]
    assert [error.seen for error in runs(text)[0].errors] == [HOT[1], MISMATCH[1]]


@layouts
@pytest.mark.parametrize(
    ("test", "code", "words"),
    [
        ("software", 29, "Persistence mode for GPU {} is disabled."),
        ("memory", 56, "Couldn't allocate at least 75.0% of GPU memory on GPU {}"),
    ],
)
def test_a_failure_of_the_set_up_is_one_warning(layout, version, test, code, words):
    failures = {gpu: (code, words.format(gpu)) for gpu in range(4)}
    assert errors(layout(version, 4, failures, test)) == [("other", "")]


def test_a_gpu_that_fails_only_along_with_another_is_not_blamed():
    document = json.loads(as_json(3, 4, {2: MISMATCH}))
    results = document["DCGM GPU Diagnostic"]["test_categories"][0]["tests"][0]["results"]
    results[0], results[1]["status"] = None, "Fail"
    assert errors(json.dumps(document)) == [("wrong-data", "GPU 2")]


@pytest.mark.parametrize(("category", "kind"), [(10, "device"), (3, "other")])
def test_a_newer_error_is_graded_by_dcgms_own_category(category, kind):
    graded = f'"error_category" : {category}, "error_severity" : 2, "error_id"'
    text = as_json(4, 2, {1: (190, "Something new")}).replace('"error_id"', graded)
    assert errors(text) == [(kind, "GPU 1")]


def test_a_result_for_several_gpus_blames_the_one_that_its_words_name():
    text = as_json(2, 1, {0: MISMATCH}).replace('"gpu_ids" : "0"', '"gpu_ids" : "0,1,2"')
    assert errors(text) == [("wrong-data", "GPU 2")]


def test_an_excerpt_of_the_table_is_read():
    text = "It says:\n| GPU Memory | Pass - GPUs: 0, 1 |\n|            | Fail - GPU: 2 |\nWhy?\n"
    assert errors(text) == [("device", "GPU 2")]


@layouts
def test_output_cut_at_any_line_never_passes_and_blames_no_other_gpu(layout, version):
    lines = layout(version, 4, {2: MISMATCH}).splitlines(keepends=True)
    for count in range(len(lines)):
        for run in runs("".join(lines[:count])):
            assert run.trouble is not None or run.errors
            assert {error.device for error in run.errors} <= {"GPU 2", ""}
    assert errors("".join(lines[:-7] if layout is as_json else lines[:-1])) == [
        ("wrong-data", "GPU 2")
    ]


@layouts
def test_several_runs_with_log_lines_between_are_all_read(layout, version):
    lines = (layout(version, 4) + layout(version, 4, {1: HOT})).splitlines(keepends=True)
    lines.insert(6, "Warning: Permanently added 'gpu1' to the list of known hosts.\n")
    assert [len(run.errors) for run in runs("".join(lines))] == [0, 1]


@pytest.mark.parametrize("body", ["7", "[[]]", '{"test_categories": [{"tests": 1}]}', "[" * 5000])
def test_json_of_another_shape_is_not_a_pass(body):
    [run] = runs(f'{{"DCGM Diagnostic": {body}}}\n')
    assert run.trouble is not None


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (as_table(4, 4), "pass"),
        (as_table(3, 4, {2: MISMATCH}), "fail"),
        (as_json(4, 4).replace("Pass", "Skip"), "unknown"),
        ('{"DCGM Diagnostic" : {"runtime_error" : "no driver"}}\n', "unknown"),
    ],
)
def test_check_gives_the_verdict(tmp_path, text, verdict):
    (tmp_path / "diag.txt").write_text(text)
    assert check(tmp_path / "diag.txt").verdict == verdict


@layouts
@pytest.mark.parametrize(
    ("code", "words", "kind"),
    [
        (14, "GPU 1's NvLink link 0 is currently down", "other"),  # As on a card with no bridge.
        (41, "Thermal violations totaling 0.0 seconds started at 30.0 seconds for GPU 1", "other"),
        (41, "Thermal violations totaling 10.0 seconds started at 0.5 seconds for GPU 1", "device"),
        (51, "GPU 1 Error using CUDA API cuMemcpy 'uncorrectable ECC error encountered'", "device"),
        (51, "GPU 1 Error using CUDA API cuCtxCreate 'out of memory'", "other"),
    ],
)
def test_the_words_can_outrank_the_id(layout, version, code, words, kind):
    assert errors(layout(version, 4, {1: (code, words)})) == [(kind, "GPU 1")]


def test_a_harmless_message_hides_no_grave_one_beside_it():
    words = f"GPU 2's NvLink link 0 is currently down, {MISMATCH[1]}"
    assert errors(as_table(3, 4, {2: (14, words)})) == [("wrong-data", "GPU 2")]
