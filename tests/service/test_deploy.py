import re
import subprocess
import sys
import tomllib

import httpx
import pytest
import yaml
from packaging.requirements import Requirement

from service.config import Options
from tests.support.processes import ROOT, Process, component, eventually, free_port, python

BUILDS = [ROOT / "k8s/base", *sorted((ROOT / "k8s/overlays").iterdir())]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    client, peer, api = (f"127.0.0.1:{free_port()}" for _ in range(3))
    subprocess.run([component("openssl"), "genrsa", "-out", folder / "key", "2048"], check=True)
    (folder / "tokens").write_text("token,tester,1,system:masters\n")
    etcd = [f"--{kind}-client-urls=http://{client}" for kind in ("listen", "advertise")]
    apiserver = [
        f"--etcd-servers=http://{client}",
        f"--secure-port={api.split(':')[1]}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens",
        "--service-account-issuer=https://localhost",
        "--service-account-key-file=key",
        "--service-account-signing-key-file=key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    login = [
        component("kubectl"),
        f"--server=https://{api}",
        "--token=token",
        "--insecure-skip-tls-verify",
        f"--cache-dir={folder}",
    ]

    def run(*arguments, **options):
        return subprocess.run([*login, *arguments], capture_output=True, text=True, **options)

    with (
        Process(component("etcd"), *etcd, f"--listen-peer-urls=http://{peer}", cwd=folder),
        Process(component("kube-apiserver"), *apiserver, cwd=folder),
    ):
        headers = {"Authorization": "Bearer token"}
        eventually(
            lambda: httpx.get(f"https://{api}/readyz", headers=headers, verify=False).is_success
        )
        label = "pod-security.kubernetes.io/warn=restricted"
        eventually(lambda: run("label", "namespace", "default", label).returncode == 0)
        yield run


@pytest.mark.parametrize("folder", BUILDS, ids=lambda folder: folder.name)
def test_the_api_server_accepts_it_as_restricted(kubectl, folder):
    manifests = subprocess.check_output([component("kustomize"), "build", folder], text=True)
    apply = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-"]
    done = kubectl(*apply, input=manifests)
    assert done.returncode == 0, done.stderr
    assert kubectl(*apply, input=manifests.replace("readinessProbe", "readyProbe")).returncode != 0
    cuda = "-cuda" if "nvidia.com/gpu" in manifests else ""
    assert set(re.findall(r"image: (m2a:\S+)", manifests)) == {f"m2a:{PROJECT['version']}{cuda}"}

    (options,) = [
        m["data"]
        for m in yaml.safe_load_all(manifests)
        if m["metadata"]["name"].startswith("m2a-options")
    ]
    assert {
        name[4:].lower() for name in options if name.startswith("M2A_")
    } <= Options.model_fields.keys()


def test_compose_mounts_files_that_exist_and_sets_options_that_exist():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    mounts = [
        volume.split(":")[0] for service in services.values() for volume in service["volumes"]
    ]
    assert [(ROOT / mount).is_file() for mount in mounts if mount.startswith("./k8s")] == [True] * 6
    names = {name[4:].lower() for name in services["m2a"]["environment"]}
    assert names - Options.model_fields.keys() == {
        "mqtt_username",
        "mqtt_password",
        "webhook_token",
    }


def test_compose_passes_the_events_variables_and_brings_everything_back_after_a_reboot():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    read = set(re.findall(r"M2A_\w+", python("service.feed", "--help").stdout))
    assert "M2A_WEBHOOK_TOKEN" in read
    assert read <= services["m2a"]["environment"].keys()
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy/m2a.service").read_text()
    (tmp_path / "m2a.service").write_text(unit.replace("/opt/m2a/bin/m2a", sys.executable))
    verify = [component("systemd-analyze"), "verify", tmp_path / "m2a.service"]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "m2a.service" not in done.stderr  # a misspelt line is only a warning


def test_the_images_torch_is_one_that_the_project_allows():
    pins = dict(re.findall(r"(torch\w*)==(\S+)", (ROOT / "Dockerfile").read_text()))
    allowed = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}
    assert [name for name, pin in pins.items() if pin in allowed[name]] == ["torch", "torchvision"]
