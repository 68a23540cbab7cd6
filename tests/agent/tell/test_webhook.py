import base64
import contextlib
import json
import ssl
import subprocess
import time

import pytest

from nodevet.agent.tell.outbox import MAX_PENDING
from nodevet.model.errors import InputError
from nodevet.model.findings import Severity
from nodevet.rules.service_config import service_config
from tests.agent.tell.tools import (
    HOSTILE,
    SECRET,
    Scrape,
    eventually,
    fetch,
    free_port,
    hang,
    incident,
)


def numbers(documents):
    return [document["incident"]["id"] for document in documents]


def counted(tell, name):
    scrape = Scrape(fetch(f"http://127.0.0.1:{tell.address[1]}/metrics"))
    return scrape.value(f"nodevet_agent_{name}", outlet="webhook")


def test_open_and_close_arrive_in_order_as_json(outlets, receiver):
    server = receiver()
    tell = outlets(notify={"webhook": server.url})
    tell.announce(incident(), "opened", "gpu017")
    tell.announce(incident(closed=1e9 + 60, cleared_by="reboot"), "closed", "gpu017")
    opened, closed = server.wait_for(2)
    assert (opened["event"], opened["host"], opened["simulated"]) == ("opened", "gpu017", False)
    expected = {"id": 1, "rule": "gpu.lost", "device": "GPU 3", "action": "reboot", "closed": None}
    assert expected.items() <= opened["incident"].items()
    assert opened["incident"]["workloads"][0]["slurm_job"] == "81234"
    assert closed["incident"]["closed"] == "2001-09-09T01:47:40Z"
    assert closed["message"].startswith("incident 1 closed by reboot: FAIL[gpu.lost]: GPU 3")
    assert server.requests[0].path == f"/{SECRET}"
    assert server.requests[0].headers["Content-Type"] == "application/json"


def test_slack_text_is_inert_and_says_when_it_is_simulated(outlets, receiver):
    server = receiver()
    tell = outlets(notify={"webhook": server.url, "webhook_format": "slack"})
    tell.announce(incident(summary=HOSTILE + "x" * 9000), "opened", "gpu017", simulated=True)
    [message] = server.wait_for(1)
    text = message["text"]
    assert text.startswith("gpu017: simulated: incident 1 opened: FAIL[gpu.lost]: GPU 3: &lt;!chan")
    assert "Action: drain the node and reboot it\n" in text
    assert "Slurm jobs: 81234\n" in text
    assert " &amp; " in text
    assert [bad for bad in ("<", ">", "@everyone", "\x1b", "\0", "\u202e") if bad in text] == []
    assert len(text) < 4000
    assert message["mrkdwn"] is False


def test_retries_back_off_keep_the_order_and_keep_the_id(outlets, receiver, logged):
    server = receiver(503, 503)
    tell = outlets(notify={"webhook": server.url}, metrics={"listen": "0"})
    tell.announce(incident(1), "opened", "n")
    tell.announce(incident(2), "opened", "n")
    documents = server.wait_for(4)
    assert numbers(documents) == [1, 1, 1, 2]
    assert len({document["id"] for document in documents}) == 2
    first, second, third, _ = (request.time for request in server.requests)
    assert second - first >= 1
    assert third - second >= 2
    assert logged("delivering again").count("HTTP 503") == 1
    eventually(lambda: counted(tell, "notifications_sent_total") == 2)
    assert counted(tell, "notification_failures_total") == 2


def test_retry_after_is_obeyed(outlets, receiver):
    server = receiver((429, {"Retry-After": "2"}))
    outlets(notify={"webhook": server.url}).announce(incident(), "opened", "n")
    server.wait_for(2)
    assert server.requests[1].time - server.requests[0].time >= 2


def test_a_rejected_message_does_not_hold_up_the_next(outlets, receiver, logged):
    server = receiver(400)
    tell = outlets(notify={"webhook": server.url})
    tell.announce(incident(1), "opened", "n")
    tell.announce(incident(2), "opened", "n")
    assert numbers(server.wait_for(2)) == [1, 2]
    logged("webhook: incident 1 opened: the receiver answered HTTP 400")


def trickle(handler):
    with contextlib.suppress(OSError):
        while not handler.server.release.wait(0.05):
            handler.wfile.write(b"H")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (404, "HTTP 404"),
        ((302, {"Location": f"/{SECRET}/moved"}), "redirects are not followed"),
        (hang, "no answer within 0.5 s"),
        (trickle, "no answer within 0.5 s"),
        (lambda handler: None, "hung up"),
        (lambda handler: handler.wfile.write(f"no {SECRET}\r\n".encode()), "not HTTP"),
    ],
)
def test_each_failure_is_named_without_the_url_and_a_reload_mends_it(
    outlets, receiver, logged, answer, cause
):
    broken, mended = receiver(*[answer] * 9), receiver()
    tell = outlets(notify={"webhook": broken.url, "webhook_timeout_s": 0.5})
    tell.announce(incident(), "opened", "n")
    assert "s3cr3t" not in logged(cause)
    tell.reload(service_config({"notify": {"webhook": mended.url}}, "test"))
    assert numbers(mended.wait_for(1)) == [1]


def test_what_waits_is_sent_after_a_restart_and_only_once(outlets, receiver, logged, tmp_path):
    port = free_port()
    notify = {"webhook": f"http://127.0.0.1:{port}/{SECRET}"}
    first = outlets(notify=notify)
    first.announce(incident(1), "opened", "n")
    first.announce(incident(2), "opened", "n")
    assert "s3cr3t" not in logged("Connection refused")
    first.close()
    saved = tmp_path / "outbox-webhook.json"
    assert saved.stat().st_mode & 0o777 == 0o600
    assert "s3cr3t" not in saved.read_text()

    server = receiver(port=port)
    second = outlets(notify=notify)
    server.wait_for(2)
    eventually(lambda: not saved.exists())
    second.close()
    outlets(notify=notify).announce(incident(3), "opened", "n")
    assert numbers(server.wait_for(3)) == [1, 2, 3]


def test_a_hung_receiver_stops_neither_the_caller_nor_the_saving_nor_the_hook(
    outlets, receiver, tmp_path
):
    server = receiver(hang)
    command = ["touch", str(tmp_path / "ran")]
    tell = outlets(notify={"webhook": server.url, "webhook_timeout_s": 60, "command": command})
    tell.announce(incident(1), "opened", "n")
    server.wait_for(1)
    tell.announce(incident(2), "opened", "n")
    saved = tmp_path / "outbox-webhook.json"
    eventually(lambda: saved.exists() and numbers(json.loads(saved.read_text())) == [1, 2])
    eventually((tmp_path / "ran").exists)
    start = time.monotonic()
    tell.close()
    assert time.monotonic() - start < 3
    assert len(server.requests) == 1


def test_a_full_queue_drops_the_oldest_and_counts_them(outlets, receiver):
    server = receiver(hang)
    tell = outlets(notify={"webhook": server.url}, metrics={"listen": "0"})
    tell.announce(incident(0), "opened", "n")
    server.wait_for(1)
    for number in range(1, MAX_PENDING + 10):
        tell.announce(incident(number), "opened", "n")
    assert counted(tell, "notifications_pending") == MAX_PENDING
    assert counted(tell, "notifications_dropped_total") == 10
    server.release.set()
    assert numbers(server.wait_for(3))[:3] == [0, 10, 11]


def test_day_old_news_is_dropped(outlets, receiver, tmp_path, logged):
    first = outlets(notify={"webhook": receiver(hang).url})
    first.announce(incident(1), "opened", "n")
    first.announce(incident(2), "opened", "n")
    first.close()
    saved = tmp_path / "outbox-webhook.json"
    old, new = json.loads(eventually(lambda: saved.exists() and saved.read_text()))
    saved.write_text(json.dumps([{**old, "time": old["time"] - 90000}, new]))
    server = receiver()
    outlets(notify={"webhook": server.url})
    assert numbers(server.wait_for(1)) == [2]
    logged("waited for a day")


@pytest.mark.parametrize("content", [b"", b'[{"id": "a', b'{"a": 1}', b"\xff\x00"])
def test_a_damaged_queue_is_set_aside(outlets, receiver, tmp_path, logged, content):
    (tmp_path / "outbox-webhook.json").write_bytes(content)
    server = receiver()
    outlets(notify={"webhook": server.url}).announce(incident(), "opened", "n")
    assert numbers(server.wait_for(1)) == [1]
    assert [path.read_bytes() for path in tmp_path.glob("*.unreadable-*")] == [content]
    logged("cannot read")


def test_it_still_sends_when_the_queue_cannot_be_saved(outlets, receiver, tmp_path, logged):
    server = receiver(503)
    tell = outlets(notify={"webhook": server.url})
    tmp_path.rmdir()
    tell.announce(incident(), "opened", "n")
    logged("a restart loses what waits")
    assert numbers(server.wait_for(2)) == [1, 1]


def test_min_severity_keeps_warnings_to_the_log(outlets, receiver, logged):
    server = receiver()
    tell = outlets(notify={"webhook": server.url, "min_severity": "fail"})
    tell.announce(incident(severity=Severity.WARN), "opened", "n")
    tell.announce(incident(), "escalated", "n")
    assert server.wait_for(1)[0]["event"] == "escalated"
    logged("incident 1 opened: WARN[gpu.lost]")


def test_a_pasted_url_with_a_login_works(outlets, receiver):
    server = receiver()
    url = server.origin.replace("//", "//ops:p%40ss@") + "/sal\u00e9?key=a%2Fb#top\n"
    outlets(notify={"webhook": url}).announce(incident(), "opened", "n")
    server.wait_for(1)
    [request] = server.requests
    assert request.path == "/sal%C3%A9?key=a%2Fb"
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'ops:p@ss').decode()}"


@pytest.mark.parametrize("bypass", [False, True])
def test_proxy_variables_are_honoured(outlets, receiver, monkeypatch, bypass):
    proxy, server = receiver(), receiver()
    monkeypatch.setenv("http_proxy", proxy.origin)
    monkeypatch.setenv("no_proxy", "127.0.0.1" if bypass else "")
    outlets(notify={"webhook": server.url}).announce(incident(), "opened", "n")
    used, unused = (server, proxy) if bypass else (proxy, server)
    used.wait_for(1)
    assert used.requests[0].path == (f"/{SECRET}" if bypass else server.url)
    assert unused.requests == []


@pytest.mark.system
def test_https_needs_a_trusted_certificate(outlets, receiver, tmp_path, monkeypatch, logged):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = receiver(tls=tls)
    outlets(notify={"webhook": server.url}).announce(incident(), "opened", "n")
    logged("certificate is not trusted")
    assert server.requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert numbers(server.wait_for(1)) == [1]


@pytest.mark.parametrize(
    "start",
    ["127.0.0.1/", "ftp://127.0.0.1/", "file:///", "http:///", "http://127.0.0.1:99999/",
     "http://127.0.0.1:", "http://[::1/", "http://127.0.0.1/a b", "http://127.0.0.1/a\r\nX:"],
)  # fmt: skip
def test_a_bad_url_is_refused_without_showing_it(outlets, start):
    with pytest.raises(InputError, match=r"notify\.webhook is not") as raised:
        outlets(notify={"webhook": start + SECRET})
    assert "s3cr3t" not in f"{raised.value} {raised.value.help}"
