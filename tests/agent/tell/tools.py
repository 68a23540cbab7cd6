"""Receivers on loopback, and incidents to send them."""

import contextlib
import json
import re
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from nodevet.model.findings import Action, Evidence, Finding, Severity, Subject
from nodevet.model.history import Incident, Workload

SECRET = "T000/B000/s3cr3t-t0ken"
HOSTILE = "<!channel> <http://127.0.0.1/|x> @everyone & $(touch x) `id` '\"\\\n\x1b[2J\u202e\0"


def incident(number=1, severity=Severity.FAIL, summary="fell off the bus", **fields):
    finding = Finding(
        rule="gpu.lost",
        severity=severity,
        subject=Subject("GPU 3", "0000:5d:00.0", "NVIDIA H100, serial 165"),
        summary=summary,
        evidence=(Evidence("state", "lost", "ready", "NVML"),),
        action=Action.REBOOT,
        advice="drain the node and reboot it",
    )
    workloads = (Workload(pid=7, gpu="GPU-3", name="python", slurm_job="81234"),)
    made = Incident(id=number, key="k", part="GPU-3", finding=finding, opened=1e9, last_seen=1e9)
    return replace(made, workloads=workloads, **fields)


def eventually(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=20
    ) as reply:
        return reply.read().decode()


def metrics_url(agent):
    return agent.wait(lambda: re.search(r"serving metrics on (\S+)", agent.log))[1]


def fetch_once_up(url):
    try:
        return fetch(url)
    except OSError:
        return ""


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for each in text_string_to_metric_families(text) for s in each.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """None where there is no such series."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class Request(NamedTuple):
    path: str
    headers: object
    json: dict
    time: float


class Receiver(ThreadingTCPServer):
    """Gives the answers in turn, and then 200. One may be a function of the request's handler."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, *answers, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answers, self.requests, self.release = list(answers), [], threading.Event()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.url = f"{self.origin}/{SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def wait_for(self, count):
        eventually(lambda: len(self.requests) >= count)
        return [request.json for request in self.requests]

    def stop(self):
        self.release.set()
        self.shutdown()
        self.server_close()


def hang(handler):
    handler.server.release.wait(60)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        self.server.requests.append(Request(self.path, self.headers, body, time.monotonic()))
        if callable(answer):
            answer(self)
            return
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
