"""docker-compose.yml and the Dockerfile, run on local stand-ins for the official images."""

import json
import secrets
import shutil
import subprocess
import urllib.request

import pytest

from lab import images
from lab.plain import PlainClient
from lab.process import LOOPBACK, ROOT, free_port, novasched_binary, run, run_folder, wait_until


class Project:
    def __init__(self):
        self.name = f"novasched-test-{secrets.token_hex(4)}"
        self.port = free_port()
        # A copy, so that a test can edit the configuration.
        self.folder = run_folder("compose")
        shutil.copytree(ROOT / "config", self.folder / "config")
        shutil.copy(ROOT / "Dockerfile", self.folder)
        self.argv = [*images.compose_command(), "-p", self.name]
        self.add_file("docker-compose.yml")
        self.env = {
            "RABBITMQ_IMAGE": images.rabbitmq(),
            "NOVASCHED_RUNTIME_IMAGE": images.runtime(),
            "NOVASCHED_BUILD_IMAGE": images.prebuilt(f"{self.name}-build", novasched_binary()),
            "NOVASCHED_IMAGE": self.name,
            "NOVASCHED_AMQP_PORT": str(self.port),
            # Above the ports that `free_port` gives, and below those of outgoing connections.
            "NOVASCHED_HTTP_PORTS": "31000-31999",
        }

    def add_file(self, name):
        self.argv += ["-f", shutil.copy(ROOT / name, self.folder)]

    def client(self, command):
        return json.loads(self.compose(f"run --rm -T client {command} --json"))

    def compose(self, arguments):
        return run([*self.argv, *arguments.split()], self.env)

    def containers(self, service):
        return json.loads(run(["docker", "inspect", *self.compose(f"ps -q {service}").split()]))

    def healthy_workers(self, count):
        def healthy():
            workers = self.containers("worker")
            states = [worker["State"]["Health"]["Status"] for worker in workers]
            return workers if states == ["healthy"] * count else None

        return wait_until(healthy, f"{count} healthy workers")


@pytest.fixture
def project():
    project = Project()
    yield project
    print(project.compose("logs --no-color --tail=20"))
    project.compose("down --volumes --timeout 1")
    subprocess.run(["docker", "rmi", project.name, f"{project.name}-build"], check=False)


def test_up_scale_and_query(project):
    (project.folder / "config/novasched.conf").write_text("[scheduler]\nmax_attempts = 2\n")
    project.compose("up -d")
    project.healthy_workers(2)
    [broker] = project.containers("rabbitmq")
    bindings = [b for found in broker["NetworkSettings"]["Ports"].values() for b in found or []]
    assert bindings == [{"HostIp": LOOPBACK, "HostPort": str(project.port)}]

    placements = project.client("request --flavor gpu --count 3")["placements"]
    assert len(placements) == 3
    assert len(project.client("request --flavor small")["placements"][0]["alternates"]) == 1
    assert project.client("capacity --flavor gpu")["instances"] == 8 - 3

    project.compose("up -d --scale worker=3")
    workers = project.healthy_workers(3)
    for worker in workers:
        [page] = worker["NetworkSettings"]["Ports"]["9470/tcp"]
        assert page["HostIp"] == LOOPBACK
        with urllib.request.urlopen(f"http://{LOOPBACK}:{page['HostPort']}/metrics") as metrics:
            assert b"novasched_nodes 46" in metrics.read()
    assert run(["docker", "exec", workers[0]["Id"], "id", "-u"]).strip() == "10001"

    client = PlainClient(f"amqp://guest:guest@{LOOPBACK}:{project.port}/%2F")
    assert client.channel.queue_declare("scheduler", passive=True).method.consumer_count == 3
    replies = client.call_all([{"flavor": "gpu"}] * 12)
    client.close()
    # The sample has eight GPUs, so this holds only if the containers share one ledger.
    assert sum("placements" in reply for reply in replies) == 8 - 3

    run(["docker", "kill", broker["Id"]])
    probe = ["docker", "exec", workers[0]["Id"], "novasched", "health"]
    wait_until(lambda: subprocess.run(probe, check=False).returncode == 1, "a failing probe")


def test_with_mariadb_the_workers_share_no_volume(project):
    project.add_file("docker-compose.mariadb.yml")
    project.env["MARIADB_IMAGE"] = images.mariadb()
    project.compose("up -d")
    workers = project.healthy_workers(2)
    assert not [mount for it in workers for mount in it["Mounts"] if mount["Type"] == "volume"]

    client = PlainClient(f"amqp://guest:guest@{LOOPBACK}:{project.port}/%2F")
    replies = client.call_all([{"flavor": "gpu"}] * 12)
    client.close()

    assert sum("placements" in reply for reply in replies) == 8
    assert len(project.client("list")["instances"]) == 8
    # Each of the two hosts has 128 of its 384 GiB left.
    assert project.client("capacity --flavor vgpu --memory 64GiB")["instances"] == 4
