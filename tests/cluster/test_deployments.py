"""The files in deploy/ are valid, hold no password, and start what the integration test starts."""

import json
import re
import shlex
import subprocess
import tomllib
from importlib.metadata import version

import pytest
import yaml

from tests.cluster.programs import ROOT, START, require
from tests.cluster.servers import command_of

DEPLOY = ROOT / "deploy"
ROLES = ("api", "head", "mlflow", "worker")
NEEDED = {
    "POSTGRES_PASSWORD": "one",
    "RAY_AUTH_TOKEN": "two",
    "CGSWEEP_TOKEN": "three",
    "CGSWEEP_DATA": "/srv/data",
}
MLFLOW = {
    "CGSWEEP_DATABASE_URL": "postgresql://me:hidden@db/cgsweep",
    "MLFLOW_ARTIFACTS_DESTINATION": "/artifacts",
    "MLFLOW_SERVER_ALLOWED_HOSTS": "mlflow:5000",
}
VARIABLES = {
    "api": {"CGSWEEP_TOKEN", "RAY_ADDRESS", "RAY_AUTH_TOKEN", "CGSWEEP_DATABASE_URL"},
    "head": {"RAY_AUTH_TOKEN", "CGSWEEP_DATABASE_URL"},
    "worker": {"RAY_AUTH_TOKEN"},
    "mlflow": set(MLFLOW),
}


def run(command, variables):
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def compose(variables):
    files = ["--file", DEPLOY / "compose.yaml", "--env-file", "/dev/null"]
    return run([require("docker-compose"), *files, "config", "--format=json"], variables)


def pods(value):
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from pods(each)


@pytest.fixture(scope="module")
def manifests():
    done = run([require("kustomize"), "build", DEPLOY / "kubernetes"], {})
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


@pytest.fixture
def start(tmp_path):
    """Runs the start script with stand-ins for the programs, which print what they were given."""
    for name in ("ray", "mlflow", "cgsweep"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\nenv\n')
        (tmp_path / name).chmod(0o755)
    base = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(tmp_path)}
    return lambda arguments, **variables: run([START, *arguments], base | variables)


def test_compose_starts_what_the_integration_test_starts():
    done = compose(NEEDED)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert set(services) == {*ROLES, "postgres"}
    for role in ROLES:
        assert services[role]["command"] == ["cgsweep-start", *command_of(role, "head")]
        assert all(services[role]["environment"][name] for name in VARIABLES[role])
    assert "CGSWEEP_DATABASE_URL" not in services["worker"]["environment"]
    (device,) = services["worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}


@pytest.mark.parametrize("name", NEEDED)
def test_compose_has_no_default_for(name):
    done = compose(NEEDED | {name: ""})
    assert done.returncode != 0 and name in done.stderr


def test_kubernetes_starts_what_the_integration_test_starts(manifests):
    (ray,) = [each for each in manifests if each["kind"] == "RayCluster"]
    assert ray["metadata"]["annotations"]["ray.io/overwrite-container-cmd"] == "true"
    assert ray["spec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    head = f"{ray['metadata']['name']}-head-svc"
    containers = {each["name"]: each for pod in pods(manifests) for each in pod["containers"]}
    assert set(containers) == {*ROLES, "postgres"}
    for role in ROLES:
        assert containers[role]["command"] == ["cgsweep-start", *command_of(role, head)]
        assert containers[role]["image"] == "cgsweep:latest"
        assert VARIABLES[role] <= {each["name"] for each in containers[role]["env"]}
    assert {"name": "RAY_ADDRESS", "value": f"http://{head}:8265"} in containers["api"]["env"]


def test_kubernetes_scales_from_zero(manifests):
    by_kind = {each["kind"]: each for each in manifests}
    ray, settings = by_kind["RayCluster"]["spec"], by_kind["ConfigMap"]["data"]
    (head,), (workers,) = pods(ray["headGroupSpec"]), ray["workerGroupSpecs"]
    assert ray["enableInTreeAutoscaling"] and settings["CGSWEEP_AUTOSCALING"] == "on"
    assert workers["replicas"] == workers["minReplicas"] == 0 < workers["maxReplicas"]
    # KubeRay would see to these itself, if it wrote the head's command.
    assert head["containers"][0]["args"] == ["--no-monitor"]
    assert ray["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0"}
    assert head["automountServiceAccountToken"]
    assert "RAY_AUTH_TOKEN" in {each["name"] for each in ray["autoscalerOptions"]["env"]}
    assert all(pod["securityContext"]["fsGroup"] for pod in pods(manifests))


def test_kubernetes_holds_no_password_and_runs_nothing_as_root(manifests):
    assert "Secret" not in {each["kind"] for each in manifests}
    claims = {m["metadata"]["name"] for m in manifests if m["kind"] == "PersistentVolumeClaim"}
    for pod in pods(manifests):
        assert pod["securityContext"]["runAsNonRoot"]
        assert {v["persistentVolumeClaim"]["claimName"] for v in pod.get("volumes", ())} <= claims
        earlier = set()
        for variable in pod["containers"][0]["env"]:
            if variable["name"].endswith(("TOKEN", "PASSWORD")):
                assert variable["valueFrom"]["secretKeyRef"]["name"] == "cgsweep"
            # Kubernetes fills in only the variables that stand above.
            for password in re.findall(r"://\w+:(.*)@", variable.get("value", "")):
                assert password in earlier
            earlier.add(f"$({variable['name']})")


def test_the_image_has_what_it_installs_and_is_not_root():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copies = [shlex.split(line)[1:] for line in lines if line.startswith("COPY")]
    sources = {source for copy in copies for source in copy[:-1]}
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    assert sources == kept and all((ROOT / source).exists() for source in sources)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert {*wheel["packages"], *wheel["force-include"], project["project"]["readme"]} <= sources
    assert ["deploy/start.sh", "/usr/local/bin/cgsweep-start"] in copies
    assert [line for line in lines if line.startswith("USER")] == ["USER 1000:1000"]


def test_slurm_starts_the_nodes_through_the_script():
    script = DEPLOY / "slurm.sbatch"
    assert re.findall(r'"\$start" (\w+)', script.read_text()) == ["head", "worker"]
    assert "ray start" not in script.read_text()
    done = run(["bash", script], {"SLURM_SUBMIT_DIR": str(ROOT)})
    assert done.returncode == 2 and "Give a cgsweep command" in done.stderr
    assert run(["bash", "-n", script], {}).returncode == 0


@pytest.mark.parametrize(
    ("given", "start"),
    [({"SLURM_TMPDIR": "/local"}, "/local/cgsweep-cache-"), ({"CGSWEEP_NODE_CACHE": "/x"}, "/x")],
)
def test_slurm_gives_each_node_a_local_cache(tmp_path, given, start):
    programs = {
        "scontrol": "echo NodeAddr=127.0.0.1",
        "srun": 'echo "$CGSWEEP_NODE_CACHE"',
        "ray": """echo '"node_id"'; sleep 0.1""",
        "python": "echo token",
        "cgsweep": "true",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOB_NUM_NODES", "SLURM_CPUS_ON_NODE"], "1")
    job |= {"SLURM_SUBMIT_DIR": str(ROOT), "SLURMD_NODENAME": "a", "PATH": f"{tmp_path}:/bin"}
    done = run(["bash", DEPLOY / "slurm.sbatch", "list"], job | given)
    assert done.returncode == 0 and done.stdout.startswith(start), done.stderr


@pytest.mark.parametrize("role", ["head", "worker"])
def test_a_node_is_started_quiet_and_with_a_token(start, tmp_path, role):
    command, *variables = start(command_of(role), RAY_AUTH_TOKEN="hidden").stdout.splitlines()
    assert command.startswith("ray start") and '--resources={"TPU":0}' in command
    assert "hidden" not in command
    assert (tmp_path / "ray_bootstrap_config.yaml").read_text() == "{}\n"
    assert set(variables) >= {
        "RAY_AUTH_MODE=token",
        "RAY_USAGE_STATS_ENABLED=0",
        "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/",
        "AWS_EC2_METADATA_DISABLED=true",
    }


def test_mlflow_is_started_quiet_and_with_no_password_in_its_command(start):
    command, *variables = start(["mlflow"], **MLFLOW).stdout.splitlines()
    assert command.startswith("mlflow server") and "hidden" not in command
    assert {"MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_MODEL_CATALOG_URI="} <= set(variables)


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        ([], {}, "usage:"),
        (["wroker"], {}, "usage:"),
        (["worker"], {"RAY_AUTH_TOKEN": "t"}, "usage:"),
        (["head"], {}, "RAY_AUTH_TOKEN is not set"),
        (["head"], {"RAY_AUTH_TOKEN": "t", "HOME": "/dev/null"}, "Set HOME"),
        (["mlflow"], {}, "CGSWEEP_DATABASE_URL is not set"),
    ],
)
def test_the_script_starts_nothing_that_is_set_up_wrongly(start, arguments, variables, words):
    done = start(arguments, **variables)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
