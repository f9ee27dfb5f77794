"""The worker under the name nova-scheduler, on the files and probes of each installer.

The files in `installers/` are written in each installer's style. `@name@` marks what depends on
the site.
"""

import contextlib
import re
import shutil
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import oslo_messaging
import psutil
import pytest
from oslo_concurrency import lockutils
from oslo_config import cfg

from installation.machine import private_machine
from lab import caller, conf, identity, rabbit, schemas, seeding
from lab.cloud import Aggregate, Cloud, Host
from lab.process import LOOPBACK, PATIENCE, Process, free_port, novasched_binary

TEMPLATES = Path(__file__).with_name("installers")
READY = "ready to schedule"

#: What a conductor of the same cloud is set to, by virtual host.
CONDUCTORS = {
    "/": "rabbit_ha_queues=true",
    "quorum": "rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true",
    "durable": "amqp_durable_queues=true&rabbit_transient_quorum_queue=true",
}


class Site:
    """One installer's files, filled in for the stack."""

    def __init__(self, stack, name, folder, vhost, machine):
        self.journal = machine.journal
        self.journal.open()
        self.stack, self.folder, self.vhost = stack, folder, vhost
        self.host = f"{name}-{caller.new_uuid()[:8]}"
        account = f"{rabbit.WORKER.name}:{rabbit.WORKER.password}"
        credential = stack.keystone.application_credential(identity.WORKER, self.host)
        values = {
            "folder": folder,
            "host": self.host,
            "broker": f"{account}@{LOOPBACK}:{stack.rabbit.port}",
            "dead_broker": f"{account}@{LOOPBACK}:{free_port()}",
            "vhost": vhost,
            "db_user": schemas.WORKER.name,
            "db_password": schemas.WORKER.password,
            "db_server": f"{LOOPBACK}:{stack.database.port}",
            "keystone": stack.keystone.url,
            "user": identity.WORKER.name,
            "password": identity.WORKER.password,
            "credential_id": credential["id"],
            "credential_secret": credential["secret"],
        }
        shutil.copytree(TEMPLATES / name, folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            path.write_text(re.sub(r"@(\w+)@", lambda at: str(values[at[1]]), path.read_text()))
            path.chmod(0o640)
        self.conf = folder / "nova.conf"
        self.arguments = ["--config-file", self.conf]
        if (folder / "nova.conf.d").exists():
            self.arguments += ["--config-dir", folder / "nova.conf.d"]
        # The seeded computes send no heartbeats.
        self.env = {"OS_DEFAULT__SERVICE_DOWN_TIME": str(seeding.SERVICE_DOWN_TIME)}
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(str(folder / "notify"))
        self.systemd.settimeout(PATIENCE)
        program = folder / "nova-scheduler"
        program.symlink_to(novasched_binary())
        env = self.env | {"NOTIFY_SOCKET": str(folder / "notify")}
        self.worker = Process(
            self.host, machine.command(program, *self.arguments), stack.folder, env
        )
        self.conductor = caller.Caller(f"{stack.rabbit.url(vhost)}?{CONDUCTORS[vhost]}")

    def close(self):
        self.worker.kill()
        self.conductor.close()
        self.systemd.close()
        for counter in Path("/dev/shm").glob(f"{self.host}*_qmanager"):
            counter.unlink()

    def log(self):
        file = self.folder / "nova-scheduler.log"
        logs = [self.worker.log(), file.read_text() if file.exists() else ""]
        return "".join(logs + self.journal.received)

    def start(self):
        self.worker.spawn().wait_for(lambda: READY in self.log(), READY)

    def ports_in_use(self):
        """Where a process with `nova-scheduler` in its command line is connected to."""
        process = psutil.Process(self.worker.pid)
        assert "nova-scheduler" in " ".join(process.cmdline())
        connections = process.net_connections("tcp")
        return {each.raddr.port for each in connections if each.status == psutil.CONN_ESTABLISHED}


def holds_a_broker_connection(site):
    """`healthcheck_port nova-scheduler <port>`."""
    assert site.stack.rabbit.port in site.ports_in_use()


def is_an_active_unit(site):
    """What systemd needs to call even a `Type=notify` unit active."""
    assert b"READY=1" in site.systemd.recv(1024)
    assert site.worker.running


def answers_helms_script(site):
    """A ping by oslo.messaging on the worker's own file, and a look at its sockets."""
    own = {"oslo_messaging_rabbit": {"hostname": site.host, "processname": "probe"}}
    own["DEFAULT"] = {"transport_url": site.stack.rabbit.url(site.vhost)}
    files = [site.conf, conf.write(site.folder / "probe.conf", own)]
    options = cfg.ConfigOpts()
    options([f"--config-file={file}" for file in files], default_config_dirs=[])
    lockutils.set_defaults(str(site.folder))
    oslo_messaging.set_transport_defaults("nova")
    transport = oslo_messaging.get_rpc_transport(options)
    target = oslo_messaging.Target(
        topic="scheduler", server=site.host, namespace="baseapi", version="1.1"
    )
    try:
        client = oslo_messaging.get_rpc_client(transport, target, timeout=PATIENCE)
        assert client.call({}, "ping", arg=None) == {"service": "scheduler", "arg": None}
    finally:
        transport.cleanup()
    assert {site.stack.rabbit.port, site.stack.database.port} <= site.ports_in_use()


def is_found_by_pgrep(site):
    """`pgrep -r DRST nova-scheduler`, which goes by the kernel's name for the process."""
    status = Path(f"/proc/{site.worker.pid}/status").read_text()
    assert "Name:\tnova-scheduler\n" in status
    assert re.search(r"State:\t[DRST]", status)


@dataclass(frozen=True)
class Installer:
    vhost: str
    probe: Callable[[Site], None]
    max_attempts: int
    blazar: bool = False


INSTALLERS = {
    "kolla-ansible": Installer("quorum", holds_a_broker_connection, 10, blazar=True),
    "openstack-ansible": Installer("quorum", is_an_active_unit, 5, blazar=True),
    "charms": Installer("/", is_an_active_unit, 4),
    "openstack-helm": Installer("durable", answers_helms_script, 10),
    "atmosphere": Installer("durable", answers_helms_script, 3),
    "nova-operator": Installer("quorum", is_found_by_pgrep, 7),
}


@pytest.fixture
def install(stack, tmp_path_factory):
    hosts = [Host(f"host{number}", memory_mb=1024 * (20 - number)) for number in range(11)]
    hosts.append(Host("spare", memory_mb=2**20))
    for host in hosts:
        host.provider.traits.add("COMPUTE_IMAGE_TYPE_QCOW2")
    stack.seed(Cloud(hosts, [Aggregate("freepool", ["spare"])], cells=[1]))
    stack.database.query(
        "UPDATE nova_api.cell_mappings SET database_connection = CONCAT(database_connection, %s)",
        "?{query}",
    )
    with contextlib.ExitStack() as cleanup:

        def make(name):
            folder = tmp_path_factory.mktemp("etc") / "nova"
            machine = cleanup.enter_context(private_machine())
            site = Site(stack, name, folder, INSTALLERS[name].vhost, machine)
            cleanup.callback(site.close)
            return site

        yield make


def assert_places(site, installer):
    spec = caller.request_spec()
    (selections,) = site.conductor.select(spec)

    hosts = [selection.service_host for selection in selections]
    assert len(hosts) == installer.max_attempts
    assert "spare" not in hosts if installer.blazar else hosts[0] == "spare"
    size = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
    assert site.stack.allocations()[spec.instance_uuid] == {selections[0].compute_node_uuid: size}


@pytest.mark.parametrize("name", INSTALLERS)
def test_it_schedules_and_passes_the_probe(install, name):
    site = install(name)
    site.start()

    assert_places(site, INSTALLERS[name])
    INSTALLERS[name].probe(site)

    assert site.worker.stop() == 0
    assert " ERROR " not in site.log()


def test_files_saved_on_windows_do_no_harm(install):
    site = install("nova-operator")
    for path in (*site.folder.rglob("*.conf"), site.folder / "my.cnf"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    site.start()

    assert_places(site, INSTALLERS["nova-operator"])


def test_it_shares_quorum_queues_and_a_stream_with_python(install, stack):
    site = install("kolla-ansible")
    host = f"{site.host}-python"
    own = stack.nova_config(site.vhost)
    own["DEFAULT"] |= {"host": host, "log_dir": ""}
    own["oslo_messaging_rabbit"] = {"hostname": host}
    _, path = stack.write_config("beside", own)
    argv = [schemas.command("nova-scheduler"), *site.arguments, "--config-file", path]
    python = stack.adopt(Process(host, argv, stack.folder, site.env)).spawn()
    try:
        site.start()
        python.wait_for_log("Starting scheduler node")

        def both_consume():
            queues = stack.rabbit.queues("type", "consumers", vhost=site.vhost)
            return queues["scheduler"]["consumers"] == 2 and queues

        queues = python.wait_for(both_consume, "both schedulers to consume")
        assert queues["scheduler"]["type"] == "quorum"
        assert queues["scheduler_fanout"]["type"] == "stream"

        for _ in range(4):
            assert_places(site, INSTALLERS["kolla-ansible"])
        assert 0 < site.log().count("placed") < 4

        # Both complain of a method that neither has, which shows that both have heard it.
        everyone = site.conductor.api().client.prepare(fanout=True)
        everyone.cast(caller.new_context(), "roll_call")
        python.wait_for_log("roll_call")
        site.worker.wait_for(lambda: "NoSuchMethod" in site.log(), "the cast")
    finally:
        python.kill()


UNSUPPORTED = [
    ("database", "connection", "postgresql://u:planted@{unused}/nova", "use MariaDB"),
    ("api_database", "connection", "postgresql+psycopg2://u:planted@{unused}/api", "use MariaDB"),
    ("DEFAULT", "servicegroup_driver", "mc", "Set this to db"),
    ("filter_scheduler", "enabled_filters", "ComputeFilter,RackFilter", "let Python load it"),
]


@pytest.mark.parametrize(("section", "option", "value", "advice"), UNSUPPORTED)
def test_what_is_unsupported_stops_start_up(stack, section, option, value, advice):
    value = value.format(unused=f"{LOOPBACK}:{free_port()}")
    worker = stack.novasched("ask", {section: {option: value}}).spawn()

    assert worker.wait_exit() == 1
    message = worker.log().splitlines()[-1]
    assert f"[{section}] {option}" in message
    assert advice in message
    assert "planted" not in worker.log()


@pytest.mark.parametrize("option", ["available_filters", "weight_classes"])
def test_a_class_that_python_lacks_too_stops_start_up(stack, option):
    worker = stack.novasched("ask", {"filter_scheduler": {option: "acme.Rack"}}).spawn()
    assert worker.wait_exit() == 1
    assert "cannot load acme.Rack: ModuleNotFoundError" in worker.log().splitlines()[-1]
