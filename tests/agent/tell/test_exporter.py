import contextlib
import gzip
import http.client
import os
import socket
import time

import pytest

from nodevet.agent.simulated import simulate
from nodevet.agent.tell.listener import MAX_CLIENTS, parse_address
from nodevet.agent.tell.outlets import AgentState
from nodevet.model.errors import InputError
from nodevet.model.metrics import gpu_key
from nodevet.rules.service_config import service_config
from tests.agent.tell.tools import Scrape, eventually, fetch, free_port

SNAPSHOT = simulate("hgx-h100", 1e9)
TEMPERATURE = "nodevet_gpu_temperature_celsius"


def scrape(tell):
    return Scrape(fetch(f"http://127.0.0.1:{tell.address[1]}/metrics"))


def config(**metrics):
    return service_config({"metrics": metrics}, "test")


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9835", ("127.0.0.1", 9835)),
        (":9835", ("127.0.0.1", 9835)),
        (" localhost:9835 ", ("localhost", 9835)),
        ("0.0.0.0:9835", ("0.0.0.0", 9835)),
        ("[::]:9835", ("::", 9835)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize(
    "text", ["65536", "-1", "http", "127.0.0.1", "::1:80", "[::1]", "http://127.0.0.1:80", "\u0663"]
)
def test_bad_addresses(text):
    with pytest.raises(InputError, match=r"expected \[ADDR:\]PORT"):
        parse_address(text)


def test_no_port_is_open_unless_asked_for(outlets):
    assert outlets().address is None


def test_a_bare_port_serves_the_latest_poll_on_loopback(outlets, logged):
    tell = outlets(metrics={"listen": "0"})
    assert tell.address[0] == "127.0.0.1"
    logged(f"serving metrics on http://127.0.0.1:{tell.address[1]}/metrics")
    assert scrape(tell).value("nodevet_agent_polling") == 0
    tell.publish(snapshot=SNAPSHOT, report=None)
    assert scrape(tell).value(TEMPERATURE, gpu="3") == SNAPSHOT.gpus[3].temperature_c
    silent = {gpu_key(SNAPSHOT.gpus[3]): time.monotonic() - 11}
    tell.publish(snapshot=SNAPSHOT, report=None, read_at=silent)
    assert "".join(s.labels["gpu"] for s in scrape(tell).find(TEMPERATURE)) == "0124567"
    address = tell.address
    tell.close()
    assert is_closed(address)


def test_a_long_interval_allows_older_readings(outlets):
    tell = outlets(metrics={"listen": "0"}, agent={"interval_s": 60})
    ages = {gpu_key(SNAPSHOT.gpus[n]): time.monotonic() - age for n, age in ((0, 120), (1, 190))}
    tell.publish(snapshot=SNAPSHOT, report=None, read_at=ages)
    assert "".join(s.labels["gpu"] for s in scrape(tell).find(TEMPERATURE)) == "0234567"


def test_ipv6(outlets):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        with pytest.raises(InputError, match=r"cannot listen on \[::1\]:0"):
            outlets(metrics={"listen": "[::1]:0"})
    else:
        port = outlets(metrics={"listen": "[::1]:0"}).address[1]
        assert "nodevet_agent_info" in fetch(f"http://[::1]:{port}/metrics")


def test_a_port_in_use_is_a_clear_error(outlets):
    port = outlets(metrics={"listen": "0"}).address[1]
    with pytest.raises(InputError) as raised:
        outlets(metrics={"listen": str(port)})
    assert str(raised.value) == f"cannot listen on 127.0.0.1:{port}: Address already in use"
    assert "another port" in raised.value.help


def test_gzip_head_and_other_paths(outlets):
    address = outlets(metrics={"listen": "0"}).address

    def ask(method, path, **headers):
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=20)) as connection:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    _, packed = ask("GET", "/metrics?x=1", **{"Accept-Encoding": "gzip"})
    assert gzip.decompress(packed) == ask("GET", "/metrics")[1]
    assert ask("HEAD", "/metrics") == (200, b"")
    assert ask("GET", "/other")[0] == 404
    assert ask("POST", "/metrics")[0] == 501


def test_idle_and_broken_clients_are_bounded_and_lock_nobody_out(outlets, capfd):
    tell = outlets(metrics={"listen": "0"})
    tell.publish(snapshot=SNAPSHOT, report=None)
    requests = (
        b"",
        b"GET /met",
        b"GET /metrics HTTP/1.1\r\n\r\n",
        b"\x16\x03\xff\n\n",
        b"x" * 20000,
    )
    with contextlib.ExitStack() as stack:
        clients = []
        for request in requests * MAX_CLIENTS:
            clients.append(stack.enter_context(socket.create_connection(tell.address, 5)))
            clients[-1].sendall(request)
        assert len(scrape(tell).find(TEMPERATURE)) == 8
        assert clients[0].recv(1) == b""
    tell.close()
    assert "Traceback" not in capfd.readouterr().err


def test_reload_moves_the_port_and_keeps_the_readings(outlets):
    tell = outlets()
    tell.publish(snapshot=SNAPSHOT, report=None)
    tell.reload(config(listen="0"))
    old, port = tell.address, free_port()
    tell.reload(config(listen=str(port), dcgm_names=True))
    assert is_closed(old)
    assert len(scrape(tell).find("DCGM_FI_DEV_GPU_TEMP")) == 8
    tell.reload(config(listen=f"localhost:{port}"))
    assert len(scrape(tell).find(TEMPERATURE)) == 8
    tell.reload(config())
    assert is_closed(("127.0.0.1", port))


def test_a_bad_reload_changes_nothing(outlets):
    tell, other = outlets(metrics={"listen": "0"}), outlets(metrics={"listen": "0"})
    tell.publish(snapshot=SNAPSHOT, report=None)
    address = tell.address
    for tables in (
        {"metrics": {"listen": str(other.address[1]), "dcgm_names": True}},
        {"metrics": {"listen": f"a..b:{address[1]}"}},  # Fails once the old port is let go.
        {"metrics": {"textfile": "/no/such/folder/a.prom"}},
        {"notify": {"webhook": "nonsense"}},
    ):
        with pytest.raises(InputError):
            tell.reload(service_config(tables, "test"))
        assert tell.address == address
        assert len(scrape(tell).find(TEMPERATURE)) == 8
        assert scrape(tell).find("DCGM_FI_DEV_GPU_TEMP") == []


def read_when(path, words):
    return Scrape(
        eventually(lambda: path.exists() and words in (text := path.read_text()) and text)
    )


def test_the_textfile_is_readable_and_claims_nothing_once_the_agent_stops(outlets, tmp_path):
    path, mask = tmp_path / "nodevet.prom", os.umask(0o077)
    try:
        tell = outlets(metrics={"textfile": str(tmp_path)})
        tell.publish(snapshot=SNAPSHOT, report=None)
        running = read_when(path, TEMPERATURE)
    finally:
        os.umask(mask)
    assert path.stat().st_mode & 0o777 == 0o644
    assert {sample.timestamp for sample in running.samples} == {None}
    last_poll = running.value("nodevet_agent_last_poll_timestamp_seconds")
    assert last_poll == pytest.approx(time.time(), abs=60)
    with path.open() as held:
        tell.close()
        stopped = read_when(path, 'nodevet_agent_polling{simulated="true"} 0')
        assert TEMPERATURE in held.read()  # Replaced, never rewritten under a reader.
    assert stopped.find(TEMPERATURE) == []
    assert stopped.value("nodevet_agent_last_poll_timestamp_seconds") == last_poll
    assert os.listdir(tmp_path) == ["nodevet.prom"]


def test_the_textfile_outlives_its_folder_and_moves_on_reload(outlets, tmp_path, logged):
    folder = tmp_path / "collector"
    folder.mkdir()
    tell = outlets(metrics={"textfile": str(folder / "a.prom")})
    eventually((folder / "a.prom").exists)
    folder.rename(tmp_path / "away")
    tell.publish(snapshot=SNAPSHOT, report=None)
    logged("cannot write metrics to")
    folder.mkdir()
    tell.publish(snapshot=SNAPSHOT, report=None, state=AgentState(paused=True))
    logged("a.prom again")
    tell.reload(config(textfile=str(folder / "b.prom")))
    eventually(lambda: os.listdir(folder) == ["b.prom"])


@pytest.mark.parametrize(
    ("name", "words"), [("metrics.txt", "ends in .prom"), ("gone/a.prom", "there is no folder")]
)
def test_a_textfile_that_would_not_be_read_is_refused(outlets, tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        outlets(metrics={"textfile": str(tmp_path / name)})
