"""Renders the chart, and runs its pod as a kubelet would, in bubblewrap and over the rig."""

import base64
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import yaml

from tests.rig import command
from tests.rig.agent import PATIENCE_S, eventually
from tests.rig.library import build_library

CHECKOUT = Path(__file__).parents[2]
CHART = CHECKOUT / "packaging/helm/nodevet"
_TOOLS = Path(command.NODEVET).parent
_FIELDS = {"spec.nodeName": "gpu-node-7", "status.podIP": "127.0.0.1"}


def helm(verb, folder, values, *arguments):
    program = shutil.which("helm", path=_TOOLS) or shutil.which("helm")
    assert program, "there is no helm: scripts/test --system installs it"
    (file := folder / "values.yaml").write_text(
        yaml.safe_dump({"image": {"repository": "registry.example.org/nodevet"}, **values})
    )
    words = [program, verb, CHART, "--values", file, *arguments]
    return subprocess.run(words, env={"HOME": folder}, capture_output=True, text=True, check=False)


def render(folder, values, kubernetes="1.33"):
    result = helm("template", folder, values, "--kube-version", kubernetes, "--namespace", "gpu")
    assert result.returncode == 0, result.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout) if each}


class Pod:
    """The manifest's own commands, variables, mounts, users and capabilities. The image is this
    machine's /usr and our installation. Device cgroups, seccomp and AppArmor are not applied."""

    def __init__(self, node, values):
        self._node, self.host = node, node.folder / "host"
        node.write()
        node.folder.chmod(0o1777)  # The rig's library makes its pipe of events here.
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        manifests = render(node.folder, {**values, "metrics": {"port": self.port}})
        self._secret = manifests["Secret"]
        self._spec = manifests["DaemonSet"]["spec"]["template"]["spec"]
        [self.container] = self._spec["containers"]
        self._volumes = {volume["name"]: self._volume(volume) for volume in self._spec["volumes"]}
        self._log = node.folder / "pod.log"

    def _volume(self, volume):
        path = volume.get("hostPath", {}).get("path")
        if path in ("/sys", "/proc", "/dev"):
            return self._node.root / path[1:]
        if path == "/usr/lib64":
            return build_library()
        folder = self.host / (path[1:] if path else f"volumes/{volume['name']}")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1777 if "emptyDir" in volume else 0o755)
        if "secret" in volume:
            assert volume["secret"]["secretName"] == self._secret["metadata"]["name"]
            for name, text in self._secret["data"].items():
                (folder / name).write_bytes(base64.b64decode(text))
        return folder

    def _command(self, container, words):
        variables = {"PATH": f"{_TOOLS}:/usr/bin", "NVML_RIG_TABLE": "/rig/table"}
        for each in container["env"]:
            field = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[each["name"]] = _FIELDS[field] if field else each["value"]
        box = ["bwrap", "--die-with-parent", "--clearenv", "--chdir", "/", "--dev", "/dev"]
        box += ["--proc", "/proc", "--cap-add", "ALL"]
        for name in ("bin", "lib", "lib64"):
            box += ["--symlink", f"usr/{name}", f"/{name}"]
        image = sorted({"/usr", sys.prefix, sys.base_prefix, str(CHECKOUT)})
        mounts = [("--ro-bind", folder, folder) for folder in image]
        mounts.append(("--bind", self._node.folder, "/rig"))
        if self._spec.get("runtimeClassName") and variables.get("NVIDIA_VISIBLE_DEVICES") == "all":
            mounts.append(("--ro-bind", build_library(), "/injected"))
            variables["LD_LIBRARY_PATH"] = "/injected"
        for mount in container["volumeMounts"]:
            if mount["mountPath"] != "/dev":  # The rig's has no /dev/null.
                how = "--ro-bind" if mount.get("readOnly") else "--bind"
                mounts.append((how, self._volumes[mount["name"]], mount["mountPath"]))
        for how, source, target in sorted(mounts, key=lambda mount: len(Path(mount[2]).parts)):
            box += ["--dir", Path(target).parent, how, source, target]
        security = container["securityContext"]
        box += ["--remount-ro", "/"] if security["readOnlyRootFilesystem"] else []
        for name, value in variables.items():
            box += ["--setenv", name, value]
        expand = lambda word: re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word)  # noqa: E731
        return list(map(str, [*box, *_as_user(security), *map(expand, words)]))

    def __enter__(self):
        for container in self._spec["initContainers"]:
            subprocess.run(self._command(container, container["command"]), check=True)
        words = [*self.container["command"], *self.container["args"]]
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(self._command(self.container, words), stderr=log)
        try:
            self.wait(lambda: "nodevet_verdict{" in self.scrape())
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self._log.read_text()

    def stop(self):
        if self.process.poll() is None:
            for agent in psutil.Process(self.process.pid).children():
                agent.terminate()
            try:
                assert self.process.wait(PATIENCE_S) == 0
            finally:
                self.process.kill()

    def wait(self, probe):
        def checked():
            assert self.process.poll() is None, self._log.read_text()
            return probe()

        return eventually(checked, self._log.read_text, patience_s=2 * PATIENCE_S, every_s=0.3)

    def exec(self, *words):
        words = self._command(self.container, words)
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)

    def is_live(self):
        return self.exec(*self.container["livenessProbe"]["exec"]["command"]).returncode == 0

    def scrape(self):
        """The readiness probe's request. Empty if it fails."""
        probe = self.container["readinessProbe"]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=PATIENCE_S) as answer:
                return answer.read().decode()
        except OSError:
            return ""


def _as_user(security):
    if security.get("privileged"):
        return []
    assert security["capabilities"]["drop"] == ["ALL"]
    kept = "".join(f",+{name.lower()}" for name in security["capabilities"].get("add", ()))
    user = (f"--reuid={security['runAsUser']}", f"--regid={security.get('runAsGroup', 0)}")
    return ["setpriv", *user, "--clear-groups", "--inh-caps=-all", f"--bounding-set=-all{kept}"]
