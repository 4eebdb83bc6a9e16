"""The image, run by the command lines in compose.yaml and the manifests. image.sh starts this."""

import json
import os
import re
import secrets
import shutil
import signal
import urllib.request
from pathlib import Path
from typing import Any

import grpc
import pytest

from containers.engine import Container, Image, Mount, buildah, output, until

DOCKER = Path(__file__).parents[2] / "docker"
USER = 10001


@pytest.fixture(scope="module")
def image() -> Image:
    output("ip", "link", "set", "lo", "up")
    return Image("localhost/opd")


@pytest.fixture
def volume(image: Image, tmp_path: Path) -> Path:
    """A named volume, which begins as a copy of the image's folder."""
    output("cp", "--archive", image.root / "run/opd", tmp_path / "socket")
    return tmp_path / "socket"


def health_check(image: Image) -> list[str]:
    kind, *command = image.config["Healthcheck"]["Test"]
    assert kind == "CMD"
    return list(command)


def scrape(port: int | str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as response:
            return str(response.read().decode())
    except OSError:
        return ""


def test_it_is_small(image: Image, capsys: pytest.CaptureFixture[str]) -> None:
    with capsys.disabled():
        print(f"\nthe image is {image.size / 1e6:.1f} MB unpacked")
    assert image.size < 100e6


def test_it_names_its_packages_and_has_their_licences(image: Image) -> None:
    database = image.root / "var/lib/dpkg"
    names = output("dpkg-query", f"--admindir={database}", "-Wf", "${Package}\n").split()
    assert {"libc6", "libsleef3", "libnanopb-dev"} <= set(names)
    assert all((image.root / "usr/share/doc" / name / "copyright").read_bytes() for name in names)


def test_buildah_runs_it(image: Image) -> None:
    assert buildah("run", image.container, "--", "opd", "--version").startswith("opd ")


def test_the_daemon_is_not_root_and_turns_healthy(image: Image, volume: Path) -> None:
    mounts = [Mount(volume, "/run/opd")]
    assert Container(image, health_check(image), mounts).wait()[0] == 1
    daemon = Container(image, image.config["Entrypoint"], mounts)
    daemon.await_probe(health_check(image))
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    assert f"Uid:\t{USER}\t{USER}\t" in status
    assert f"NSpid:\t{daemon.pid}\t1\n" in status
    assert os.statvfs(f"/proc/{daemon.pid}/root").f_flag & os.ST_RDONLY
    assert re.search("123.*234", daemon.run("opctl", "call", "add", "[100,200]", "[23,34]").stdout)
    assert daemon.stop()[0] == 0
    assert not (volume / "opd.sock").exists()


def test_a_daemon_that_is_still_loading_stops(image: Image, volume: Path) -> None:
    os.mkfifo(volume / "token")
    command = ["opd", "--tcp", "7400", "--token-file", "/run/opd/token"]
    daemon = Container(image, command, [Mount(volume, "/run/opd")])
    with (volume / "token").open("w"):
        assert daemon.stop()[0] == 0


def test_another_user_needs_the_group_and_the_daemons_user(image: Image, volume: Path) -> None:
    volume.chmod(0o777)  # as an emptyDir is
    daemon = Container(image, ["opd", "--group", str(USER)], [Mount(volume, "/run/opd")])
    daemon.await_probe(health_check(image))

    def call(user: str, *env: str) -> int:
        mounts = [Mount(volume, "/run/opd", read_only=True)]
        client = Container(image, ["opctl", "call", "neg", "[1]"], mounts, user=user, env=env)
        return client.wait()[0]

    assert call(f"1000:{USER}", f"OPD_DAEMON_USER={USER}") == 0
    assert call(f"1000:{USER}") != 0
    assert call("1000:1000", f"OPD_DAEMON_USER={USER}") != 0
    assert daemon.stop()[0] == 0


def test_the_compose_file(image: Image, volume: Path) -> None:
    config = output("docker-compose", "-f", DOCKER / "compose.yaml", "config", "--format", "json")
    services = json.loads(config)["services"]
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    running: dict[str, Container] = {}

    def start(name: str) -> Container:
        service = services[name]
        for other, need in service.get("depends_on", {}).items():
            assert need["condition"] == "service_healthy"
            own = services[other].get("healthcheck")
            running[other].await_probe(own["test"][1:] if own else health_check(image))
        sources = {"socket": volume}
        running[name] = Container(
            image,
            (service.get("entrypoint") or image.config["Entrypoint"]) + service["command"],
            [
                Mount(sources.get(v["source"], Path(v["source"])), v["target"], "read_only" in v)
                for v in service["volumes"]
            ],
            network=service.get("network_mode") != "none",
        )
        return running[name]

    for name in ("daemon", "host", "load", "exporter"):
        start(name)
    [port] = re.findall(r'"exporter:(\d+)"', (DOCKER / "prometheus.yml").read_text())
    until(lambda: re.search(r"calls_total{.*rope::rotary.*} \d\d+$", scrape(port), re.MULTILINE))
    assert "\nopd_up 1\n" in scrape(port)
    assert running["host"].run(*services["host"]["healthcheck"]["test"][1:]).returncode == 0
    status, report = running["load"].stop()
    assert status == 128 + signal.SIGTERM
    assert "rope::rotary" in report

    # The exporter outlives the daemon. The host does not, and counts on being restarted.
    assert running["daemon"].stop()[0] == 0
    assert running["host"].wait()[0] == 1
    assert "\nopd_up 0\n" in scrape(port)
    start("daemon").await_probe(health_check(image))
    assert running["daemon"].run(*services["host"]["healthcheck"]["test"][1:]).returncode != 0
    start("host").await_probe(services["host"]["healthcheck"]["test"][1:])
    assert "\nopd_up 1\n" in scrape(port)
    assert [running[name].stop()[0] for name in ("exporter", "host", "daemon")] == [0, 0, 0]


class Pod:
    """The first pod template in a manifest, with its volumes laid out as the kubelet does."""

    def __init__(self, image: Image, manifest: str, folder: Path) -> None:
        path = DOCKER / "kubernetes" / manifest
        text = output("kubectl", "label", "--local", "-f", path, "read=yes", "--output", "json")
        self.spec = json.JSONDecoder().raw_decode(text)[0]["spec"]["template"]["spec"]
        self.image, self.folder = image, folder
        self.token = secrets.token_hex(16)
        group = self.spec["securityContext"]["fsGroup"]
        for volume in self.spec["volumes"]:
            source = folder / volume["name"]
            source.mkdir()
            source.chmod(0o777)
            if "secret" in volume:
                (source / "token").write_text(self.token + "\n")
                (source / "token").chmod(volume["secret"]["defaultMode"])
                shutil.chown(source / "token", group=group)

    def start(self, container: dict[str, Any]) -> Container:
        command = container.get("command", self.image.config["Entrypoint"])
        return Container(
            self.image,
            command + container.get("args", []),
            [
                Mount(self.folder / m["name"], m["mountPath"], m.get("readOnly", False))
                for m in container["volumeMounts"]
            ],
            network=True,
            user="{runAsUser}:{runAsGroup}".format(**self.spec["securityContext"]),
            env=["{name}={value}".format(**entry) for entry in container.get("env", [])],
        )

    def assert_time_to_stop(self, daemon: dict[str, Any], pause: int) -> None:
        timeout = int(daemon["args"][daemon["args"].index("--stop-timeout") + 1]) / 1000
        assert pause + timeout < self.spec["terminationGracePeriodSeconds"]


def test_the_sidecar(image: Image, tmp_path: Path) -> None:
    pod = Pod(image, "sidecar.yaml", tmp_path)
    [sidecar], [application] = pod.spec["initContainers"], pod.spec["containers"]
    pod.assert_time_to_stop(sidecar, 0)
    daemon = pod.start(sidecar)
    daemon.await_probe(sidecar["startupProbe"]["exec"]["command"])
    assert pod.start(application).wait()[0] == 0
    assert daemon.run(*sidecar["livenessProbe"]["exec"]["command"]).returncode == 0
    assert daemon.stop()[0] == 0


def test_a_replica(image: Image, tmp_path: Path) -> None:
    pod = Pod(image, "replicas.yaml", tmp_path)
    [sidecar], [main] = pod.spec["initContainers"], pod.spec["containers"]
    pod.assert_time_to_stop(main, main["lifecycle"]["preStop"]["sleep"]["seconds"])
    exporter, metrics_port = pod.start(sidecar), sidecar["ports"][0]["containerPort"]
    until(lambda: "\nopd_up 0\n" in scrape(metrics_port))
    daemon = pod.start(main)
    port = main["ports"][0]["containerPort"]
    assert {main[f"{k}Probe"]["grpc"]["port"] for k in ("startup", "readiness", "liveness")} == {
        port
    }

    # At an address other than 127.0.0.1, as the kubelet's is.
    with grpc.insecure_channel(f"127.0.0.2:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"", wait_for_ready=True, timeout=60) == b"\x08\x01"  # SERVING
        info: Any = channel.unary_unary("/opd.v1.Dispatcher/Info")
        assert info(b"", metadata=[("authorization", f"Bearer {pod.token}")])
        assert info.future(b"").code() == grpc.StatusCode.UNAUTHENTICATED
    assert "\nopd_up 1\n" in scrape(metrics_port)
    assert [daemon.stop()[0], exporter.stop()[0]] == [0, 0]
