"""TLS on both APIs, and in the clients that come with Weft."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import time

import grpc
import pytest

from certificates import Certificates, make, openssl
from harness import TIMEOUT_S, flags, open_channel, wait_until
from http_clients import address_of, ask

KEY = "made-up"
TEMPLATE = "{{ messages[0].content }}"
HANDSHAKE_LIMIT_S = 10
LOAD = ["bench", "serve", *flags(num_prompts=3, input_len=8, output_len=2)]
HEALTH = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def start(serve_for_module, shared_llama, certs):
    def start(**options):
        files = {"ssl_certfile": certs.server.certificate, "ssl_keyfile": certs.server.key}
        options = {"chat_template": TEMPLATE, "dtype": "float32"} | files | options
        server = serve_for_module(shared_llama.folder, wait=False, **options)
        server.wait_until_ready(credentials(certs, certs.client))
        return server

    return start


@pytest.fixture(scope="module")
def server(start):
    return start()


@pytest.fixture(scope="module")
def strict(start, certs):
    return start(ssl_ca_certs=certs.authority.certificate, ssl_cert_reqs=2, api_key=KEY)


@pytest.fixture(scope="module")
def plain(serve_for_module, shared_llama):
    return serve_for_module(shared_llama.folder, chat_template=TEMPLATE, dtype="float32")


def credentials(certs, identity=None):
    files = [certs.authority.certificate]
    if identity:
        files += [identity.key, identity.certificate]
    return grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))


def context(certs, identity=None):
    made = ssl.create_default_context(cafile=certs.authority.certificate)
    made.set_alpn_protocols(["h2", "http/1.1"])
    if identity:
        made.load_cert_chain(identity.certificate, identity.key)
    return made


def client_flags(certs, identity=None):
    words = flags(ssl_ca_certs=certs.authority.certificate)
    if identity:
        words += flags(ssl_client_certfile=identity.certificate, ssl_client_keyfile=identity.key)
    return words


def port_of(server, api):
    return address_of(server)[1] if api == "http" else int(server.address.rpartition(":")[2])


def dial(server, api="http"):
    return socket.create_connection(("127.0.0.1", port_of(server, api)), TIMEOUT_S)


def shake_hands(server, tls, api="http", **options):
    return tls.wrap_socket(dial(server, api), server_hostname="127.0.0.1", **options)


def read_to_the_end(client):
    with client.makefile("rb") as stream:
        return stream.read()


def https(server, certs):
    connection = http.client.HTTPSConnection(
        *address_of(server), timeout=TIMEOUT_S, context=context(certs)
    )
    return contextlib.closing(connection)


def post(connection, path, **fields):
    connection.request("POST", path, json.dumps(fields))
    response = connection.getresponse()
    assert response.status == 200
    return response.read().decode()


def apis_that_answer(server, certs, identity=None):
    apis = set()
    with contextlib.suppress(OSError), shake_hands(server, context(certs, identity)) as client:
        client.sendall(HEALTH)
        if read_to_the_end(client).startswith(b"HTTP/1.1 200"):
            apis.add("http")
    with (
        contextlib.suppress(grpc.RpcError),
        open_channel(server.address, credentials(certs, identity)) as channel,
    ):
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=TIMEOUT_S)
        apis.add("grpc")
    return apis


def test_both_apis_give_the_answer_of_a_server_without_tls(server, plain, certs):
    settings = {"max_tokens": 24, "ignore_eos": True, "temperature": 0}
    expected = plain.generate([1, 2, 3], **settings).text
    assert "".join(part.text for part in server.stream([1, 2, 3], **settings)) == expected
    assert server.http_url.startswith("https://")
    with https(server, certs) as connection:
        sockets = set()
        for _ in range(3):
            whole = post(connection, "/v1/completions", prompt=[1, 2, 3], **settings)
            assert json.loads(whole)["choices"][0]["text"] == expected
            events = post(connection, "/v1/completions", prompt=[1, 2, 3], stream=True, **settings)
            parts = [json.loads(line[6:]) for line in events.split("\n") if line[:7] == "data: {"]
            assert "".join(part["choices"][0]["text"] for part in parts) == expected
            sockets.add(connection.sock)
        assert len(sockets) == 1


def test_a_body_and_an_answer_of_many_records_arrive_whole(server, plain, certs):
    text = "warp and weft " * 20_000
    with https(server, certs) as connection:
        answer = json.loads(post(connection, "/tokenize", prompt=text))
    assert answer["tokens"] == ask(plain, "/tokenize", {"prompt": text}).json()["tokens"]


def test_requests_sent_together_are_answered_and_the_end_is_announced(server, certs):
    body = json.dumps({"prompt": [1], "max_tokens": 8, "stream": True}).encode()
    first = b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    with shake_hands(server, context(certs), suppress_ragged_eofs=False) as client:
        client.sendall(first * 2 + HEALTH)
        assert read_to_the_end(client).count(b"HTTP/1.1 200") == 3


def test_a_client_that_hangs_up_cancels_its_request(server, certs):
    before = server.status().generation_tokens
    fields = {"prompt": [1], "n": 128, "max_tokens": 250, "ignore_eos": True}
    with https(server, certs) as connection:
        connection.request("POST", "/v1/completions", json.dumps(fields))
        wait_until(lambda: server.replica().running_requests, "the request to run")
    server.wait_until_idle()
    assert server.status().generation_tokens - before < 128 * 250


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1")
def test_tls_before_1_2_is_refused_even_if_the_system_allows_it(start, certs, tmp_path):
    lax = tmp_path / "openssl.cnf"
    lax.write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
        "[c]\nMinProtocol = TLSv1\nCipherString = DEFAULT:@SECLEVEL=0\n"
    )
    server = start(env={"OPENSSL_CONF": str(lax)})

    def agreed(api, version):
        tls = context(certs)
        tls.set_ciphers("DEFAULT:@SECLEVEL=0")
        tls.minimum_version = tls.maximum_version = version
        with shake_hands(server, tls, api) as client:
            return client.version()

    for api in "http", "grpc":
        assert agreed(api, ssl.TLSVersion.TLSv1_3) == "TLSv1.3"
        assert agreed(api, ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
        with pytest.raises(ssl.SSLError, match=r"PROTOCOL_VERSION|EOF"):
            agreed(api, ssl.TLSVersion.TLSv1_1)


def test_cert_reqs_decides_which_clients_are_served(start, server, strict, certs):
    both = {"http", "grpc"}
    lenient = start(ssl_ca_certs=certs.authority.certificate, ssl_cert_reqs=1)
    for one, anonymous, stranger in (
        (server, both, both),
        (lenient, both, set()),
        (strict, set(), set()),
    ):
        assert apis_that_answer(one, certs, certs.client) == both
        assert apis_that_answer(one, certs) == anonymous
        assert apis_that_answer(one, certs, certs.stranger) == stranger


def test_a_client_with_a_certificate_can_resume_its_session(strict, certs):
    tls, session = context(certs, certs.client), None
    for resumes in False, True:
        with shake_hands(strict, tls, session=session) as client:
            client.sendall(HEALTH)
            assert client.recv(12) == b"HTTP/1.1 200"
            assert client.session_reused == resumes
            session = client.session


def test_plain_http_is_told_to_use_https(server):
    assert "https://" in ask(server, "/health").error(400).message


def test_bad_handshakes_harm_no_other_client_and_log_one_line(start, certs):
    server = start()
    lines_before = len(server.log.splitlines())
    with contextlib.ExitStack() as stack:
        began = time.monotonic()
        stalled = []
        for api in "http", "grpc":
            for sent in b"", b"\x16\x03\x01\x02\x00\x01":
                stalled.append(stack.enter_context(dial(server, api)))
                stalled[-1].sendall(sent)
            for sent in [HEALTH, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\xff" * 5000] * 10:
                with dial(server, api) as client, contextlib.suppress(ConnectionError):
                    client.sendall(sent)
                    read_to_the_end(client)
                with dial(server, api) as client:  # Ends with a reset, as some probes do.
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                with shake_hands(server, context(certs), api) as client:
                    os.write(client.fileno(), sent)  # Plain text in the place of a record.
        assert apis_that_answer(server, certs) == {"http", "grpc"}
        assert len(server.log.splitlines()) == lines_before + 1
        assert "warning: a TLS handshake for HTTP failed" in server.log

        for client in stalled:
            with contextlib.suppress(ConnectionError):
                assert client.recv(1) == b""
        assert HANDSHAKE_LIMIT_S - 1 < time.monotonic() - began < 6 * HANDSHAKE_LIMIT_S

        stack.enter_context(dial(server, "http"))
        stack.enter_context(dial(server, "grpc"))
        assert server.is_healthy()
        server.process.terminate()
        assert server.process.wait(HANDSHAKE_LIMIT_S - 1) == 0


def test_the_key_may_be_in_the_certificates_file(start, certs, tmp_path):
    rsa = certs.authority.issue("rsa", "subjectAltName=IP:127.0.0.1", key=["-newkey", "rsa:2048"])
    both = tmp_path / "both.pem"
    both.write_text(rsa.key.read_text() + rsa.certificate.read_text())
    assert apis_that_answer(start(ssl_certfile=both, ssl_keyfile=None), certs) == {"http", "grpc"}


def test_a_file_that_cannot_be_used_is_refused_with_its_name_and_the_cause(build, certs, tmp_path):
    good = certs.server
    encrypted, cut, large = tmp_path / "encrypted.key", tmp_path / "cut.crt", tmp_path / "large"
    openssl("pkey", "-in", good.key, "-aes256", "-passout", "pass:made-up", "-out", encrypted)
    cut.write_text(good.certificate.read_text()[:-100])
    large.write_bytes(bytes(5 << 20))
    weak = make(tmp_path, "weak", key=["-newkey", "rsa:512"])
    defaults = {"ssl_certfile": good.certificate, "ssl_keyfile": good.key}

    def refusal(**options):
        result = build.run("serve", tmp_path, *flags(port=0, grpc_port=0, **defaults | options))
        assert result.returncode == 2
        return result.stderr

    for flag, path, cause in [
        ("certfile", tmp_path / "none", "No such file"),
        ("certfile", tmp_path, "Is a directory"),
        ("certfile", good.key, "it holds no certificate"),
        ("certfile", cut, "its certificate 3 is damaged"),
        ("certfile", large, "it is larger than"),
        ("keyfile", tmp_path / "none", "No such file"),
        ("keyfile", good.certificate, "it holds no private key"),
        ("keyfile", encrypted, "the key is encrypted"),
        ("keyfile", certs.client.key, "the key is not that of the first certificate"),
        ("keyfile", weak.key, "the key is not that of the first certificate"),
        ("ca_certs", good.key, "it holds no certificate"),
    ]:
        assert f"--ssl-{flag.replace('_', '-')} {path}: {cause}" in refusal(**{f"ssl_{flag}": path})
    assert f"{weak.certificate}: ee key too small" in refusal(
        ssl_certfile=weak.certificate, ssl_keyfile=weak.key
    )
    assert f"{good.certificate}: it holds no private key" in refusal(ssl_keyfile=None)
    assert "--ssl-keyfile needs --ssl-certfile" in refusal(ssl_certfile=None)
    assert "--ssl-certfile: the name is empty" in refusal(ssl_certfile="", ssl_keyfile=None)
    assert "--ssl-cert-reqs needs --ssl-ca-certs" in refusal(ssl_cert_reqs=2)
    assert "--ssl-cert-reqs" in refusal(ssl_cert_reqs=3)


def test_every_client_command_speaks_tls(build, strict, certs):
    address = ["--server", strict.address]
    for words in [
        ["status", *address],
        ["generate", "warp", *address, "--max-tokens", 1],
        ["chat", *address, "--quick", "warp", "--max-tokens", 1],
        ["bench", "latency", *address, *flags(input_len=4, output_len=2, num_iters=1)],
        [*LOAD, *address],
        [*LOAD, "--base-url", strict.http_url],
        [*LOAD, "--port", port_of(strict, "http")],
    ]:
        result = build.run(*words, *client_flags(certs, certs.client), "--api-key", KEY)
        assert result.returncode == 0, result.stderr


def test_a_health_check_can_share_the_servers_variables(build, serve, shared_llama, certs):
    """The certificate is for the public name alone, and the check dials loopback."""
    public = certs.authority.issue("public", f"subjectAltName=DNS:{certs.SERVER_NAME}")
    variables = {
        "WEFT_API_KEY": KEY,
        "WEFT_SSL_CERTFILE": str(public.certificate),
        "WEFT_SSL_KEYFILE": str(public.key),
        "WEFT_SSL_CA_CERTS": str(certs.authority.certificate),
    }
    server = serve(shared_llama.folder, env=variables, wait=False)
    wait_until(lambda: "https://" in server.log, "the server to be ready")
    variables["WEFT_SERVER"] = server.log.partition("ready on ")[2].split()[0]
    assert "--ssl-server-name" in build.run("status", env=variables).stderr
    result = build.run("status", env=variables | {"WEFT_SSL_SERVER_NAME": certs.SERVER_NAME})
    assert result.returncode == 0, result.stderr
    assert ", ready" in result.stdout


def test_a_client_names_the_cause_of_a_failed_handshake(build, server, strict, plain, certs):
    trusting = client_flags(certs)
    doubting = flags(ssl_ca_certs=certs.other_authority.certificate)
    stranger = client_flags(certs, certs.stranger)
    for one, words, over_grpc, over_http in [
        (server, ["--tls"], "not from an authority in --ssl-ca-certs", "SSL certificate problem"),
        (server, doubting, "not from an authority in --ssl-ca-certs", "SSL certificate problem"),
        (server, [], "add --tls", "use https://"),
        (plain, trusting, "TLS", "wrong version number"),
        (strict, trusting, "need --ssl-client-certfile", "certificate required"),
        (strict, stranger, "not trust --ssl-client-certfile", "unknown ca"),
    ]:
        for command, cause in [
            (["status", "--server", one.address], over_grpc),
            ([*LOAD, "--port", port_of(one, "http"), "--request-timeout", 5], over_http),
        ]:
            result = build.run(*command, *words)
            assert result.returncode == 1
            assert cause in result.stderr.partition("error: ")[2]


def test_a_client_that_was_asked_for_tls_never_sends_plain_text(build, plain):
    result = build.run(*LOAD, "--base-url", plain.http_url, "--tls")
    assert result.returncode == 1
    assert "https://" in result.stderr


def test_a_private_server_ignores_the_tls_of_a_shared_config(build, shared_llama, tmp_path):
    config = tmp_path / "weft.yaml"
    config.write_text("ssl-certfile: a\nssl-keyfile: b\nssl-ca-certs: c\nssl-cert-reqs: 2\n")
    private = flags(model=shared_llama.folder, device="cpu", max_model_len=64, config=config)
    result = build.run("generate", "warp", "--max-tokens", 1, *private)
    assert result.returncode == 0, result.stderr


def test_the_python_example_speaks_tls(pytestconfig, strict, plain, certs):
    def run(*words):
        example = [sys.executable, pytestconfig.rootpath / "client/python/chat.py"]
        env = os.environ | {"WEFT_API_KEY": KEY}
        return subprocess.run([*example, *words], capture_output=True, timeout=TIMEOUT_S, env=env)

    result = run(strict.address, "warp", *client_flags(certs, certs.client))
    assert result.returncode == 0, result.stderr
    assert result.stdout == run(plain.address, "warp").stdout
    assert b"CERTIFICATE_VERIFY_FAILED" in run(strict.address, "warp", "--tls").stderr
