"""The Helm chart: what it renders, and its pod at work on a simulated node."""

import os

import kubernetes_validate
import pytest
import yaml

from nodevet import __version__
from tests.packaging.pod import CHART, Pod, helm, render
from tests.rig.command import Checked

HOST_LIBRARY = {"privileged": True, "nvml": {"hostLibrary": "/usr/lib64/libnvidia-ml.so.1"}}
EVERYTHING = {
    "image": {"repository": "example.org:5000/nodevet", "tag": "1.10", "pullSecrets": ["pull"]},
    "nvml": {"runtimeClassName": ""},
    "config": "[expect]\ngpus = 8",
    "configFiles": {"h100.toml": "version = 1\n"},
    "intervalSeconds": 0.5,
    "metrics": {"port": 9900, "dcgmNames": True},
    "podMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "nodeSelector": {"gpu": "true"},
    "affinity": None,
    "tolerations": [],
    "priorityClassName": "system-node-critical",
    "maxUnavailable": 3,
    "podAnnotations": {"a": "1"},
    "podLabels": {"b": "true"},
    "env": [{"name": "no_proxy", "value": "*"}],
}


def test_the_chart_is_of_this_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (__version__, __version__)


@pytest.mark.system
@pytest.mark.parametrize("values", [{}, {"privileged": True}, HOST_LIBRARY, EVERYTHING])
def test_it_passes_lint_and_renders_what_kubernetes_schemas_allow(values, tmp_path):
    lint = helm("lint", tmp_path, values, "--strict")
    assert lint.returncode == 0, lint.stdout
    for version in ("1.25", "1.31", "1.35"):
        manifests = render(tmp_path, values, version)
        for kind in ("DaemonSet", "Secret"):
            assert kubernetes_validate.validate(manifests[kind], version, strict=True) == version
        assert ("PodMonitor" in manifests) == (values is EVERYTHING)


@pytest.mark.system
def test_by_default_it_claims_no_gpu_and_can_write_only_its_own_folders(tmp_path):
    spec = render(tmp_path, {})["DaemonSet"]["spec"]["template"]["spec"]
    [agent] = spec["containers"]
    assert "nvidia.com" not in str(agent["resources"])
    assert (spec["automountServiceAccountToken"], spec.get("hostNetwork")) == (False, None)
    security = agent["securityContext"]
    assert (security["runAsNonRoot"], security["capabilities"]) == (True, {"drop": ["ALL"]})
    paths = {v["name"]: v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}
    mounts = [m for each in (agent, *spec["initContainers"]) for m in each["volumeMounts"]]
    writable = {paths.get(m["name"]) for m in mounts if not m.get("recursiveReadOnly")} - {None}
    assert writable == {"/var/lib/nodevet", "/run/nodevet-metrics"}


@pytest.mark.system
def test_the_pod_monitor_finds_the_pods_and_their_port(tmp_path):
    manifests = render(tmp_path, EVERYTHING)
    monitor, pod = manifests["PodMonitor"]["spec"], manifests["DaemonSet"]["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["labels"][monitor["jobLabel"]] == "nodevet"
    [endpoint], [port] = monitor["podMetricsEndpoints"], pod["spec"]["containers"][0]["ports"]
    assert port == {"name": endpoint["port"], "containerPort": 9900}
    assert {"action": "labeldrop", "regex": "pod"} in endpoint["relabelings"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("values", "told"),
    [
        ({"image": {}}, "set image.repository"),
        ({"priviliged": True}, "priviliged"),
        ({"nvml": HOST_LIBRARY["nvml"]}, "needs privileged=true"),
        ({"config": "[metrics]\nlisten = 1"}, "config may not have [metrics]"),
        ({"hostPaths": {"state": "/var/lib"}}, "state"),  # All of it would change owner.
    ],
)
def test_values_that_cannot_work_are_refused(values, told, tmp_path):
    result = helm("template", tmp_path, values)
    assert result.returncode == 1
    assert told in result.stderr


@pytest.mark.system
def test_without_privilege_the_pod_finds_faults_and_stays_up_through_them(node):
    node.files["proc/1/ns"] = ""  # By this, nodevet knows a mounted /proc from a copy.
    (node.write() / "dev/kmsg").chmod(0)  # As the device cgroup would have it.
    (private := node.folder / "host/var/lib/nodevet/lost+found").mkdir(0o700, parents=True)
    with Pod(node, {}) as pod:
        report = Checked(pod.exec("nodevet", "check", "--json", "--root", "/host"))
        assert (report.verdict, report.json["host"]) == ("pass", "gpu-node-7")
        assert report.status("sxid.fault") == "not-checked"
        node.nvml_xid(3, 48)
        pod.wait(lambda: 'rule="xid.fault",severity="fail"' in pod.scrape())
        node.change("gpu 5", call="*", answer="block").update()
        pod.wait(lambda: 'rule="gpu.hung",severity="fail"' in pod.scrape())
        assert pod.wait(pod.is_live)
        assert "Xid 48" in pod.exec("nodevet", "incidents").stdout
        assert pod.exec("nodevet", "ack", "1").returncode == 0
        assert "Read-only" in pod.exec("touch", "/host/sys/file").stderr
        pod.stop()
        assert (pod.is_live(), pod.scrape()) == (False, "")
    assert (pod.host / "var/lib/nodevet/nodevet.db").stat().st_uid == 9835
    assert private.stat().st_uid == 0
    with pod:  # The next pod has the first one's history.
        assert "Xid 48" in pod.exec("nodevet", "incidents", "--since", "1h").stdout


@pytest.mark.system
def test_with_the_nodes_own_library_it_reads_the_log_and_obeys_the_config(node):
    config = {"config": 'profile = "nine.toml"', "configFiles": {"nine.toml": "[expect]\ngpus = 9"}}
    with Pod(node.xid(2, 48), {**HOST_LIBRARY, **config}) as pod:
        metrics = pod.scrape()
        assert metrics.count("\nnodevet_gpu_up{") == 8
        assert 'rule="xid.fault",severity="fail"' in metrics
        assert 'rule="gpu.count",severity="fail"' in metrics
        assert pod.exec("nodevet", "pause").returncode == 0
        pod.wait(lambda: "nodevet_agent_paused" in pod.scrape() and pod.is_live())
        pod.stop()
    # What an agent that hung in a write would leave: all is well, long ago.
    (file := pod.host / "run/nodevet-metrics/nodevet.prom").write_text(metrics)
    assert pod.is_live()
    os.utime(file, (0, 0))
    assert not pod.is_live()
