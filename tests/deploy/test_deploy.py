"""No container engine or cluster is needed: the files are validated, and their settings are loaded as a pod would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from streamrec.settings import PREFIX, load_settings
from tests.containers import KAFKA_IMAGE, POSTGRES_IMAGE
from tests.programs import program

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
MANIFESTS = [KUBERNETES / name for name in yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]]
SERVICES = ["worker", "scheduler", "serve"]


@pytest.fixture
def settings_from(monkeypatch):
    def load(variables):
        for name in [name for name in os.environ if name.startswith(PREFIX)]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings()

    return load


def pod_of(role):
    return next(yaml.safe_load_all((KUBERNETES / f"{role}.yaml").read_text()))["spec"]["template"]["spec"]


def test_compose_accepts_the_file():
    subprocess.run([program("docker-compose"), "config", "--quiet"], cwd=ROOT, check=True)


def test_compose_publishes_on_loopback_and_uses_the_tested_images():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    assert (COMPOSE["kafka"]["image"], COMPOSE["postgres"]["image"]) == (KAFKA_IMAGE, POSTGRES_IMAGE)


@pytest.mark.parametrize("role", SERVICES)
def test_compose_checks_health_where_the_service_listens(role, settings_from):
    http = settings_from(COMPOSE[role]["environment"]).http
    assert f":{http.port if role == 'serve' else http.probe_port}/readyz" in COMPOSE[role]["healthcheck"]["test"][-1]


def test_compose_keeps_a_given_token_and_otherwise_makes_one_up(tmp_path):
    (tmp_path / "streamrec").write_text('#!/bin/sh\necho "$1" "$STREAMREC_HTTP__TOKEN"\n')
    (tmp_path / "streamrec").chmod(0o755)
    (tmp_path / "python").symlink_to(Path(sys.executable).resolve())
    words = [*COMPOSE["serve"]["entrypoint"], *COMPOSE["serve"]["command"]]
    command = [word.replace("$$", "$").replace("/tmp/token", "token") for word in words]

    def start(token):
        variables = os.environ | {"PATH": f"{tmp_path}:{os.defpath}", "STREAMREC_HTTP__TOKEN": token}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()

    assert start("given") == ["serve", "given"]
    assert start("") == start("") == ["serve", (tmp_path / "token").read_text().strip()]
    assert len(start("")[1]) >= 32


def test_the_manifests_fit_the_kubernetes_schema():
    subprocess.run([program("kubernetes-validate"), "--strict", *MANIFESTS], check=True)


def test_kustomize_gives_every_pod_the_image_and_the_settings():
    built = list(yaml.safe_load_all(subprocess.check_output([program("kubectl"), "kustomize", KUBERNETES])))
    [settings] = [resource["metadata"]["name"] for resource in built if resource["kind"] == "ConfigMap"]
    pods = [resource["spec"]["template"]["spec"] for resource in built if resource["kind"] in {"Job", "Deployment"}]
    assert [pod["volumes"][0]["configMap"]["name"] for pod in pods] == [settings] * 4
    assert all("/streamrec:" in pod["containers"][0]["image"] for pod in pods)


@pytest.mark.parametrize("role", ["migrate", *SERVICES])
def test_a_pod_is_unprivileged_and_gets_no_stray_variables(role):
    pod = pod_of(role)
    assert pod["enableServiceLinks"] is False
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["containers"][0]["args"] == [role]


@pytest.mark.parametrize("role", SERVICES)
def test_a_pod_is_probed_where_it_listens(role, settings_from):
    [container] = pod_of(role)["containers"]
    variables = {variable["name"]: variable.get("value", "from a secret") for variable in container["env"]}
    http = settings_from(variables | {"STREAMREC_CONFIG": str(KUBERNETES / "settings.toml")}).http
    assert container["ports"] == [{"name": "http", "containerPort": http.port if role == "serve" else http.probe_port}]
    assert (http.host, http.token is not None) == ("::", role == "serve")


@pytest.mark.parametrize("role", ["migrate", *SERVICES])
def test_commands_run_in_a_folder_that_can_take_rejected_rows(role):
    assert COMPOSE[role]["working_dir"] in COMPOSE[role]["volumes"]
    [container] = pod_of(role)["containers"]
    writable = [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")]
    assert container["workingDir"] in writable


def test_the_image_installs_nothing_that_needs_avx():
    [install] = [line for line in (ROOT / "deploy/Dockerfile").read_text().splitlines() if "pip install" in line]
    assert "HNSWLIB_NO_NATIVE=1" in install
    assert "polars[rtcompat]" in install
