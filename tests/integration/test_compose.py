"""The compose files, as Docker Compose reads them, and their monitoring."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from containers import DEPLOY, ROOT, Host
from harness import TIMEOUT_S, wait_until
from http_clients import Client, ask

FILES = sorted(file.name for file in DEPLOY.glob("compose*.yaml"))
MONITORING = DEPLOY / "monitoring"
PROMTOOL = ROOT / ".deps/bin/promtool"
TOKEN = {"WEFT_JOIN_TOKEN": "a-token-for-this-test"}


@pytest.fixture(scope="module")
def compose():
    """Runs `docker compose config` on a file of deploy/."""
    program = [ROOT / ".deps/bin/docker-compose"]  # scripts/test puts it there if it can.
    if not program[0].exists():
        program = ["docker", "compose"]
        if not shutil.which("docker") or subprocess.run([*program, "version"]).returncode:
            pytest.skip("no Docker Compose")

    def config(file, *options, **variables):
        command = [*program, "--file", DEPLOY / file, "--env-file", os.devnull, *options]
        return subprocess.run(
            [*command, "config", "--format", "json"],
            env={name: os.environ[name] for name in ["PATH", "HOME"]} | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )

    return config


def services_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("file", FILES)
def test_compose_accepts_the_file_and_all_that_it_names_exists(compose, file):
    plain = services_of(compose(file, **TOKEN))
    services = services_of(compose(file, "--profile", "monitoring", **TOKEN))
    assert services.keys() - plain.keys() == {"prometheus", "grafana"}
    assert all(plain[name]["build"]["context"] == str(ROOT) for name in plain)

    for service in plain.values():
        target = service["build"]["target"]
        assert f" AS {target}\n" in (ROOT / "Dockerfile").read_text()
        assert ("devices" in json.dumps(service.get("deploy"))) == (target == "cuda")
    assert any(one["build"]["target"] == "cuda" for one in plain.values()) == ("cpu" not in file)
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
        assert all(Path(volume["source"]).is_file() for volume in binds)


@pytest.mark.parametrize("file", [file for file in FILES if "workers" in file])
def test_workers_need_a_token_and_share_their_namespaces(compose, file):
    assert "WEFT_JOIN_TOKEN" in compose(file).stderr
    services = services_of(compose(file, **TOKEN))
    for name in ["worker-0", "worker-1"]:
        shared = {services[name][kind] for kind in ["pid", "ipc", "network_mode"]}
        assert shared == {"service:namespaces"}
        assert name in services["weft"]["depends_on"]


@pytest.mark.parametrize("file", [file for file in FILES if "cpu" in file])
def test_the_cpu_services_serve_when_run_as_processes(compose, file, build, llama, tmp_path):
    variables = {"MODEL": str(llama.folder), "RANKS": "2", "WEFT_API_KEY": "key"} | TOKEN
    services = services_of(compose(file, **variables))
    with contextlib.closing(Host(build, tmp_path, names=["weft"])) as host:
        assert not host.passes_health_check()
        for service in services.values():
            if not service.get("entrypoint"):
                host.start(service["command"], service["environment"])
        server = host.server
        server.wait_until_ready()
        assert host.passes_health_check()

        published = {port["target"] for port in services["weft"]["ports"]}
        assert published == {int(url.split(":")[-1]) for url in [server.address, server.http_url]}
        assert ask(server, "/v1/models").status == 401
        assert Client(server, "key").text(llama.prompts[1], max_tokens=4, ignore_eos=True)
        assert re.search(r"(?m)^weft_ranks\S+ 2$", ask(server, "/metrics").text)

        server.process.terminate()
        assert server.process.wait(TIMEOUT_S) == 0


def test_the_health_check_fails_while_the_server_waits_for_workers(build, llama, tmp_path):
    with contextlib.closing(Host(build, tmp_path, names=[])) as host:
        host.start(["serve", str(llama.folder), "--worker-port=50052"], TOKEN)
        host.server.http_url = f"http://{host.address}:8000"

        def refuses():
            assert host.server.process.poll() is None
            with contextlib.suppress(ConnectionRefusedError):
                return ask(host.server, "/health").status == 503

        wait_until(refuses, "the port to open")
        assert not host.passes_health_check()


def test_promtool_accepts_the_configuration_and_it_names_the_service(compose):
    subprocess.run([PROMTOOL, "check", "config", MONITORING / "prometheus.yaml"], check=True)
    (job,) = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())["scrape_configs"]
    ((target,),) = [group["targets"] for group in job["static_configs"]]
    name, port = target.split(":")
    assert int(port) in [one["target"] for one in services_of(compose(FILES[0]))[name]["ports"]]


def test_the_dashboards_queries_are_valid_and_their_metrics_exist(server, tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [query.replace("$__rate_interval", "1m") for query in queries]

    rules = [{"record": f"query:{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    subprocess.run([PROMTOOL, "check", "rules", tmp_path / "rules.yaml"], check=True)

    served = set(re.findall(r"(?m)^([\w:]+)\{", ask(server, "/metrics").text))
    for query in queries:
        bare = re.sub(r"by \(\w+\)|\[\w+\]", "", query)
        names = set(re.findall(r"\b[a-z][\w:]*+(?!\s*\()", bare))
        assert names
        assert names <= served
