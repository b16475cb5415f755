"""All traffic here goes to servers that the test starts on loopback."""

import base64
import pickle
import signal
import socket
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from singular_engine.shim import wire
from singular_engine.shim.job import MODEL_URL, PROXY_PORT, ModelRoute
from tests.engine.shim.lingering import printed
from tests.support.programs import require

AWAY = "127.0.0.2"  # on the host's loopback but not in NO_PROXY, so programs ask the proxy for it
KEY = "stand-in-model-key"


@pytest.fixture(autouse=True)
def curl():
    require("curl")


@pytest.fixture
def tls(machine):
    """A server's side of TLS, with a certificate that only this operator trusts."""
    certificate, key = machine.home / "ca.pem", machine.root / "key.pem"
    request = (
        f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:{AWAY}"
    )
    subprocess.run((require("openssl"), *request.split(), "-out", certificate, "-keyout", key), check=True)
    machine.environ["SSL_CERT_FILE"] = str(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@pytest.fixture
def upstream(machine, serve):
    """The operator's own proxy."""

    def answer(request):
        if request.command != "CONNECT":
            return b"from upstream"
        with socket.create_connection((AWAY, int(request.path.removeprefix(f"{AWAY}:")))) as server:
            wire.tunnel(wire.Peer(request.connection), wire.Peer(server))
        return None

    server = serve(answer)
    machine.environ |= dict.fromkeys(("HTTP_PROXY", "https_proxy"), f"http://operator:pass%40word@{server.host}")
    return server


@pytest.mark.also_as_ordinary_user
def test_the_hosts_loopback_cannot_be_reached(machine, serve):
    server = serve()
    names = ("127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]")
    asks = [f"GET http://{name}:{server.port}/" for name in names] + [f"CONNECT {server.host}"]

    direct, *proxied = machine.run_all(f"curl -sS {server.url}", *map(raw, asks), network="public")

    assert direct.ended.exit_code == 7
    assert [each.text.split()[1] for each in proxied] == ["403"] * len(asks)
    assert proxied[0].ended.refused == (f"{server.host} is a private address; SINGULAR_SANDBOX_HOSTS can allow it.",)
    assert server.requests == []


def raw(line, rest=r"\r\n", before_reading="true"):
    ask = rf"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; printf '{line} HTTP/1.1\r\n{rest}' >&3"
    return f"{ask}; {before_reading} && cat <&3"


def test_a_listed_host_is_reached_at_its_port_alone(machine, serve):
    listed, other = serve(address=AWAY), serve(address=AWAY)
    machine.settings["sandbox_hosts"] = (listed.host,)

    plain, tunnelled, refused = machine.run_all(
        f"curl -sS -H 'Host: other' '{listed.url}/a?b'",
        f"curl -sSp {listed.url}",
        f"curl -sS {other.url}",
        network="public",
    )

    assert (plain.text, tunnelled.text) == ("hello", "hello")
    assert (listed.requests[0].path, listed.requests[0].headers["Host"]) == ("/a?b", listed.host)
    assert "private address" in refused.text
    assert other.requests == []


def test_a_listed_port_of_localhost_answers_inside_unless_the_network_is_off(machine, serve):
    server = serve()
    machine.settings["sandbox_hosts"] = (f"localhost:{server.port}",)

    assert machine.says(f"curl -sS http://localhost:{server.port}", network="public") == "hello"
    assert machine.run(f"curl -sS {server.url}", network="none").ended.exit_code == 7
    assert machine.run(f"curl -sS {server.url}", network=(AWAY,)).ended.exit_code == 7


def test_a_repository_can_narrow_the_network_but_not_widen_it(machine, serve):
    one, two, private = (serve(address=AWAY) for _ in range(3))
    machine.settings["sandbox_hosts"] = (one.host, two.host)

    results = machine.run_all(
        *(f"curl -sS {each.url}" for each in (one, two, private)), network=(one.host, private.host)
    )

    assert results[0].text == "hello"
    assert results[1].ended.refused == (f"{AWAY} is not listed under `network` in singular.config.json.",)
    assert "private address" in results[2].text
    assert two.requests == private.requests == []


def test_with_no_network_there_is_only_an_empty_loopback(machine):
    assert machine.says("tail -n +3 /proc/net/dev | cut -d: -f1; tail -n +2 /proc/net/tcp; echo $http_proxy") == "lo"


def test_a_suites_own_server_works_even_at_a_port_that_the_host_uses(machine, serve):
    port = serve().port
    server = f"require('http').createServer((_, reply) => reply.end('inside')).listen({port}, 'localhost')"
    script = f'{require("node")} -e "{server}" & until curl -s http://localhost:{port}; do sleep 0.02; done'
    machine.put_on_path(Path(require("node")).parent)

    assert machine.says(script, network="public", toolchains=True) == "inside"


def test_requests_that_are_not_clear_are_refused(machine, serve):
    server = serve(address=AWAY)
    machine.settings["sandbox_hosts"] = (server.host,)
    asks = (
        raw("nonsense"),
        raw("GET /relative"),
        raw(f"CONNECT {AWAY}:99999"),
        raw(f"POST {server.url}", r"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"),
        raw(f"GET {server.url}", "Long: %070000d"),
    )

    results = machine.run_all(*asks, network="public")

    assert [each.text.split()[1] for each in results] == ["400", "400", "400", "400", "431"]
    assert server.requests == []


@pytest.mark.parametrize(
    ("line", "status"), [("nonsense", "400"), ("POST http://127.0.0.1:1/", "403"), ("POST http://{closed}/", "502")]
)
def test_a_command_that_is_still_sending_is_not_cut_off_from_its_refusal(machine, line, status):
    with socket.socket() as closed:
        closed.bind((AWAY, 0))
        host = f"{AWAY}:{closed.getsockname()[1]}"
        machine.settings["sandbox_hosts"] = (host,)
        ask = raw(line.format(closed=host), r"Content-Length: 20000000\r\n\r\n")

        result = machine.run(f"{ask}; head -c 20000000 /dev/zero >&3", network="public")

    assert (result.text.split()[1], result.ended.exit_code) == (status, 0)


def test_a_command_that_is_still_sending_gets_a_servers_early_reply(machine):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(1)
            connection.sendall(b"HTTP/1.1 413 Too large\r\n\r\n")

    with socket.create_server((AWAY, 0)) as listener:
        host = f"{AWAY}:{listener.getsockname()[1]}"
        machine.settings["sandbox_hosts"] = (host,)
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        body = "head -c 200000000 /dev/zero >&3"

        text = machine.says(
            raw(f"POST http://{host}/", r"Content-Length: 200000000\r\n\r\n", before_reading=body), network="public"
        )

    assert text.split()[1] == "413"


def test_many_large_requests_at_once_arrive_whole(machine, serve):
    server = serve(lambda request: b"%d\n" % len(request.body), AWAY)
    machine.settings["sandbox_hosts"] = (server.host,)
    post = f"curl -sS --data-binary @big '{server.url}/[1-4]' --parallel --no-progress-meter"

    text = machine.says(
        f"head -c 3000000 /dev/zero > big; {post}; {post} -H 'Transfer-Encoding: chunked'", network="public"
    )

    assert text.split() == ["3000000"] * 8


def test_the_operators_certificates_and_proxy_are_used_and_its_password_stays_outside(machine, serve, tls, upstream):
    server, private = serve(address=AWAY, tls=tls), serve(address=AWAY)
    machine.settings["sandbox_hosts"] = (server.host,)
    scripts = (f"curl -sS {server.url}", f"curl -sS http://{server.host}/a", f"curl -sS {private.url}", "env")

    secure, plain, refused, variables = machine.run_all(*scripts, network="public", toolchains=True)

    assert (secure.text, plain.text) == ("hello", "from upstream")
    assert "private address" in refused.text
    assert "operator:" not in variables.text
    login = f"Basic {base64.b64encode(b'operator:pass@word').decode()}"
    assert [(each.path, each.headers["Proxy-Authorization"]) for each in upstream.requests] == [
        (server.host, login),
        (f"http://{server.host}/a", login),
    ]


def test_no_proxy_is_honoured(machine, serve, upstream):
    server = serve(address=AWAY)
    machine.settings["sandbox_hosts"] = (server.host,)
    machine.environ["NO_PROXY"] = AWAY

    assert machine.says(f"curl -sS {server.url}", network="public") == "hello"
    assert upstream.requests == []


def call_model(server, path="/messages", options=""):
    script = f'curl -sSN {options} -H "x-api-key: placeholder" -H "Authorization: Bearer own" -d ask "$BASE{path}"'
    return {"script": script, "env": {"BASE": MODEL_URL}, "model": ModelRoute(f"{server.url}/v1", "x-api-key", KEY)}


@pytest.mark.also_as_ordinary_user
def test_the_model_sees_the_key_and_the_command_does_not(machine, serve, either_way):
    server = serve()
    call = call_model(server)
    call["script"] += "; cat /proc/$$/environ /proc/$$/cmdline > seen"

    assert machine.says(**call) == "hello"

    (request,) = server.requests
    assert (request.path, request.body, request.headers.get_all("x-api-key")) == ("/v1/messages", b"ask", [KEY])
    assert "Authorization" not in request.headers
    assert "BASE=http://127.0.0.1:" in (seen := (machine.work / "seen").read_text())
    assert KEY not in seen


def test_a_turn_keeps_its_model_when_the_server_is_killed(machine, serve):
    call = call_model(serve())
    prepared = machine.prepare(f"until [ -e go ]; do sleep 0.01; done; {call.pop('script')}", **call)
    server = "import os, pickle, sys; spool, job = pickle.load(sys.stdin.buffer); spool.launch(job); os.killpg(0, 9)"
    killed = subprocess.run((sys.executable, "-c", server), input=pickle.dumps(prepared), start_new_session=True)
    assert killed.returncode == -signal.SIGKILL

    (machine.work / "go").touch()

    assert prepared[0].wait().commands["0"].ok
    assert prepared[0].stdout("0").read_text() == "hello"


def test_a_model_is_called_over_verified_tls(machine, serve, tls):
    server = serve(address=AWAY, tls=tls)
    assert machine.says(**call_model(server)) == "hello"

    del machine.environ["SSL_CERT_FILE"]

    assert "certificate verify failed" in machine.says(**call_model(server))
    assert len(server.requests) == 1


def test_the_key_goes_nowhere_but_the_models_api(machine, serve):
    server = serve()

    for call in (call_model(server, "/../admin", "--path-as-is"), call_model(server, options="-X TRACE")):
        assert machine.run(**call).ended.refused == ("That request is not for the model's API.",)
    assert server.requests == []


@pytest.mark.parametrize(("waits", "told"), [((5, 3600), 3600), ((3600, 5), None)])
def test_the_host_learns_the_long_wait_of_the_latest_reply(machine, serve, waits, told):
    replies = iter(waits)
    server = serve(lambda request: request.wfile.write(b"HTTP/1.1 429 No\r\nRetry-After: %d\r\n\r\n" % next(replies)))

    assert machine.run(**call_model(server, "/[1-2]")).ended.retry_after == (told and pytest.approx(told, abs=60))


def test_a_model_cannot_put_a_command_to_sleep_for_long(machine, serve):
    waits = [b"Retry-After: 5", b"Retry-After: 3600", b"retry-after-ms: 90000", b"Retry-After: Fri, 1 Jan 2100"]

    def answer(request):
        request.wfile.write(b"HTTP/1.1 429 Slow down\r\n%s\r\n\r\n" % waits.pop(0))

    text = machine.says(**call_model(serve(answer), "/[1-4]", "-i"))

    assert text.count("429 Slow down") == 4
    assert [line for line in text.splitlines() if line.lower().startswith("retry")] == ["Retry-After: 5"]


def test_a_reply_is_streamed_and_the_model_is_told_when_nobody_listens(machine, serve):
    hung_up = threading.Event()

    def answer(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        request.rfile.read()
        hung_up.set()

    call = call_model(serve(answer))
    spool = machine.start(f"{call.pop('script')} & until [ -e go ]; do sleep 0.01; done; kill $!; sleep 300", **call)

    printed(spool, "first", "0")
    assert not hung_up.is_set()
    (machine.work / "go").touch()
    assert hung_up.wait(60)
