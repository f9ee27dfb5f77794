"""docker-compose.yml and the Dockerfile, run on local stand-ins for the official images."""

import json
import secrets
import subprocess

import pytest

from lab import images
from lab.plain import PlainClient
from lab.process import LOOPBACK, ROOT, free_port, novasched_binary, run, wait_until


class Project:
    def __init__(self):
        self.name = f"novasched-test-{secrets.token_hex(4)}"
        self.port = free_port()
        self.argv = [*images.compose_command(), "-f", ROOT / "docker-compose.yml", "-p", self.name]
        self.env = {
            "RABBITMQ_IMAGE": images.rabbitmq(),
            "NOVASCHED_RUNTIME_IMAGE": images.runtime(),
            "NOVASCHED_BUILD_IMAGE": images.prebuilt(f"{self.name}-build", novasched_binary()),
            "NOVASCHED_IMAGE": self.name,
            "NOVASCHED_AMQP_PORT": str(self.port),
        }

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
    project.compose("up -d")
    project.healthy_workers(2)
    [broker] = project.containers("rabbitmq")
    bindings = [b for found in broker["NetworkSettings"]["Ports"].values() for b in found or []]
    assert bindings == [{"HostIp": LOOPBACK, "HostPort": str(project.port)}]

    printed = project.compose("run --rm -T client request --flavor gpu --count 3 --json")
    assert len(json.loads(printed)["placements"]) == 3

    project.compose("up -d --scale worker=3")
    workers = project.healthy_workers(3)
    assert not any(worker["HostConfig"]["PortBindings"] for worker in workers)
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
