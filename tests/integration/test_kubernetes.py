"""The Kubernetes manifests: their schemas, and their command lines and probes on the CPU."""

import contextlib

import kubernetes_validate
import pytest
import yaml

from containers import DEFAULT_MODEL, DEPLOY, Host
from http_clients import ask

FILES = sorted(file.name for file in (DEPLOY / "kubernetes").glob("*.yaml"))
VERSION = "1.34"


def objects_of(file):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / file).read_text()))


def pods_of(workload):
    """Those of one server, the front-end's first."""
    if workload["kind"] == "Deployment":
        return [workload["spec"]["template"]]
    group = workload["spec"]["leaderWorkerTemplate"]
    return [group["leaderTemplate"], *[group["workerTemplate"]] * (group["size"] - 1)]


def container_of(pod):
    (container,) = pod["spec"]["containers"]
    return container


def flag_of(container, name):
    (value,) = [word.split("=")[1] for word in container["args"] if word.startswith(name + "=")]
    return value


def pause_of(container):
    sleep, seconds = container["lifecycle"]["preStop"]["exec"]["command"]
    assert sleep == "sleep"
    return int(seconds)


@pytest.mark.parametrize("file", FILES)
def test_the_objects_fit_the_schemas_of_kubernetes(file):
    for one in objects_of(file):
        parts = [one]
        if one["kind"] == "LeaderWorkerSet":  # Its own schema comes with its controller.
            parts = [{"apiVersion": "v1", "kind": "Pod"} | pod for pod in pods_of(one)]
        for part in parts:
            kubernetes_validate.validate(part, VERSION, strict=True)


@pytest.mark.parametrize("file", FILES)
def test_the_service_the_gpus_and_the_grace_periods_fit_the_pods(file):
    workload, service, *_ = objects_of(file)
    pods = pods_of(workload)
    front_end, *workers = containers = [container_of(pod) for pod in pods]

    selector = service["spec"]["selector"].items()
    assert [pod for pod in pods if selector <= pod["metadata"]["labels"].items()] == pods[:1]
    targets = {port["targetPort"] for port in service["spec"]["ports"]}
    assert targets <= {port["name"] for port in front_end["ports"]}

    gpus = [one["resources"].get("limits", {}).get("nvidia.com/gpu", 0) for one in containers]
    assert sum(gpus) == int(flag_of(front_end, "--tp"))

    drained = pause_of(front_end) + int(flag_of(front_end, "--shutdown-timeout"))
    assert all(pause_of(worker) >= drained for worker in workers)
    assert all(pod["spec"]["terminationGracePeriodSeconds"] > drained for pod in pods)


def on_cpu(container, model):
    """Its command line once for each process that it takes without GPUs."""
    words = [word.replace(DEFAULT_MODEL, str(model)) for word in container["args"]]
    words = [word for word in words if not word.startswith(("--gpus=", "--device="))]
    if words[0] == "serve":
        return [[*words, "--device=cpu"] if container["image"] == "weft:cuda" else words]
    return [[*words, "--device=cpu", "--threads=1"]] * len(flag_of(container, "--gpus").split(","))


@pytest.mark.parametrize("file", FILES)
def test_the_command_lines_serve_and_the_probes_pass(file, build, llama, tmp_path):
    containers = [container_of(pod) for pod in pods_of(objects_of(file)[0])]
    with contextlib.closing(Host(build, tmp_path, names=["$(LWS_LEADER_ADDRESS)"])) as host:
        for container in containers:
            secrets = {one["name"]: one["valueFrom"]["secretKeyRef"] for one in container["env"]}
            environment = {name: f"the-{source['key']}" for name, source in secrets.items()}
            for command in on_cpu(container, llama.folder):
                host.start(command, environment)
        host.server.wait_until_ready()

        front_end = containers[0]
        ports = {port["name"]: port["containerPort"] for port in front_end["ports"]}
        assert host.server.address == f"{host.address}:{ports['grpc']}"
        for kind in ["startup", "readiness", "liveness"]:
            probe = front_end[kind + "Probe"]["httpGet"]
            assert host.server.http_url == f"http://{host.address}:{ports[probe['port']]}"
            assert ask(host.server, probe["path"]).status == 200
        key = {"Authorization": "Bearer the-api-key"}
        assert ask(host.server, "/v1/completions", {"prompt": [1, 2]}, headers=key).status == 200
