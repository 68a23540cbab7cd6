import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.model.errors import InputError
from nodevet.rules.config import load_config

SAMPLE = "# caf\u00e9\nversion = 1\n[expect]\ngpus = 8\n[thresholds]\npcie_replays = 50\n"


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("latin-1"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace(" = ", "\u00a0=\u00a0").encode(),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "config.toml").write_bytes(data)
    settings = load_config(str(tmp_path / "config.toml"))
    assert (settings.expect.gpus, settings.thresholds.pcie_replays) == (8, 50)
    assert settings.thresholds.ib_errors == 10


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("[expect]\ngpu = 8", "unknown key expect.gpu", "did you mean gpus?"),
        ("[treshold]", "unknown key treshold", "did you mean thresholds?"),
        ("gpus = 8", "gpus is in the wrong table", "put it under [expect]"),
        (
            '[expect]\ngpus = "8"',
            "expect.gpus must be a whole number from 0 to 1,000,000, not '8'",
            "",
        ),
        ("[expect]\ngpus = -1", "expect.gpus must be a whole number", ""),
        ("[expect]\ngpus = true", "expect.gpus must be a whole number", ""),
        ("[expect]\nport_rate_gbps = nan", "expect.port_rate_gbps must be a number", ""),
        ('[severity]\n"gpu.ecc-of" = "info"', "unknown key severity.gpu.ecc-of", "gpu.ecc-off?"),
        ('[severity]\ngpu.ecc-off = "warning"', "severity.gpu.ecc-off must be one of", "warn?"),
        ('[xid]\nsixty = "fail"', "xid.sixty is not a number", ""),
        ('[ignore]\ndevices = "mlx5_0"', "ignore.devices must be a list", ""),
        ('[ignore]\nrules = ["nvlnk.*"]', "no rule matches", "nvlink.*?"),
        ("expect = 3", "expect must be a table", ""),
        ("version = 2", "version is 2", "upgrade nodevet"),
        ("[ignore]\ndevices = [\u201cx\u201d]", "line 2", "curly"),
        ("a = " + "[" * 5000, "", ""),
        ("#" * (2 << 20), "larger than the limit", ""),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_spelling(tmp_path, text, message, hint):
    path = tmp_path / "site.toml"
    path.write_text(text)
    with pytest.raises(InputError) as caught:
        load_config(str(path))
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)
    assert hint in caught.value.help


@given(
    table=st.sampled_from(["expect", "thresholds", "severity", "xid", "ignore", "affinity"]),
    key=st.sampled_from(["gpus", "ib_errors", "gpu.lost", "63", "rules", "devices", "ecc"]),
    value=st.sampled_from(
        ["1", "1.5", "inf", '"fail"', "[]", '[""]', "[1]", "{}", "{a=1}", "1979-05-27"]
    ),
)
def test_any_value_anywhere_is_accepted_or_clearly_refused(tmp_path_factory, table, key, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(f"[{table}]\n{key} = {value}")
    try:
        outcome = str(load_config(str(path)))
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(("Settings(", str(path)))


def test_thresholds_and_severities_change_the_verdict(node):
    node.set("gpu 3", pcie_replays=60)
    config = node.config('[thresholds]\npcie_replays = 50\n[severity]\npcie.replays = "fail"')
    assert node.check(*config).problems == [("pcie.replays", "fail", "GPU 3")]


@pytest.mark.parametrize("name", ["GPU 3", "gpu3", "00000000:22:00.0", "GPU-51b00000-*004"])
def test_an_ignored_gpu_makes_no_finding_and_is_listed(node, name):
    node.set("gpu 3", remap_failed=True).xid(3, 48)
    result = node.check(*node.config(f'[ignore]\ndevices = ["{name}"]'))
    assert (result.verdict, result.json["ignored"]) == ("pass", ["GPU 3"])


def test_an_ignored_port_and_an_ignored_rule(node):
    node.set("nic mlx5_2 port 1", state="Down").set("gpu 0", inforom_valid=False)
    config = node.config('[ignore]\ndevices = ["mlx5_2"]\nrules = ["gpu.inforom"]')
    assert node.check(*config).exit_code == 0


def test_the_nodes_own_config_is_read_from_under_the_root(node):
    (node.write() / "etc/nodevet").mkdir()
    (node.root / "etc/nodevet/config.toml").write_text("[expect]\ngpus = 16")
    assert node.check().verdict == "fail"
