"""TLS to MariaDB, Keystone, Placement and Neutron. Every listener demands a client certificate."""

import contextlib
import shutil
import ssl
from urllib.parse import urlencode

import pytest
from nova import exception

from lab import caller, rabbit, schemas, seeding
from lab.mariadb import MariaDB
from lab.process import LOOPBACK
from lab.standins import Neutron
from messaging.relay import Relay
from security.tools import Recorder, arguments, refusal_to_start, two_hosts, with_port

WARNING = "verification is off"
PORT = caller.new_uuid()


@pytest.fixture(scope="module")
def database(stack, certs):
    """A second server, with the same hosts, which takes the worker's account only over TLS."""
    files = {"ca": "ca.pem", "cert": "server.pem", "key": "server.key"}
    options = [f"--ssl-{option}={certs / file}" for option, file in files.items()]
    server = MariaDB(stack.folder, schemas.template(), options, "mariadb-tls")
    with server:
        seeding.add(server, two_hosts())
        server.query("ALTER USER %s@%s REQUIRE X509", schemas.WORKER.name, LOOPBACK)
        yield server
        server.kill()
    shutil.rmtree(server.data)


def on_database(stack, server, certs, host="localhost", ca="ca", client="client", **more):
    query = {"ssl_ca": ca and certs / f"{ca}.pem", **more}
    if client:
        query |= {"ssl_cert": certs / f"{client}.pem", "ssl_key": certs / f"{client}.key"}
    query = urlencode({key: value for key, value in query.items() if value})

    def url(schema):
        return f"{server.url(schema, schemas.WORKER).replace(LOOPBACK, host)}?{query}"

    server.query(
        "UPDATE nova_api.cell_mappings SET database_connection = %s WHERE name = 'cell1'",
        "{scheme}://{username}:{password}@{hostname}:{port}/nova_cell1?{query}",
    )
    config = {"api_database": {"connection": url("nova_api")}}
    return stack.novasched("ask", config | {"database": {"connection": url("nova_cell0")}})


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({}, False),
        ({"client": "client-v1"}, False),
        ({"host": LOOPBACK, "ssl_check_hostname": "false"}, True),
        ({"host": LOOPBACK, "ca": "other-ca", "ssl_verify_cert": "false"}, True),
    ],
    ids=["verified", "client of version 1", "any name", "any certificate"],
)
def test_a_database_is_reached_over_tls(seeded, database, certs, settings, warns):
    with on_database(seeded, database, certs, **settings) as worker:
        assert seeded.caller().ranking() == ["big", "small"]
    assert (WARNING in worker.log()) == warns


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"host": LOOPBACK}, "not valid for name"),
        ({"ca": "other-ca"}, "not a trusted CA"),
        ({"ca": None}, "not a trusted CA"),
        ({"ca": "other-ca", "ssl_check_hostname": "false"}, "not a trusted CA"),
        ({"client": None}, "Access denied"),
    ],
    ids=["wrong name", "unknown CA", "system's CAs", "any name, unknown CA", "no certificate"],
)
def test_a_doubtful_database_is_refused(seeded, database, certs, flaw, reason):
    assert reason in refusal_to_start(on_database(seeded, database, certs, **flaw))


@pytest.mark.parametrize("more", [{}, {"ssl_verify_cert": "false"}], ids=["verified", "unverified"])
def test_a_database_without_tls_is_not_used_in_plain_text(seeded, certs, more):
    assert "TLS failed" in refusal_to_start(on_database(seeded, seeded.database, certs, **more))


@pytest.fixture(scope="module")
def ports(stack, certs):
    """By service, its TLS port and its plain one."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certs / "ca.pem")
    context.load_cert_chain(certs / "server.pem", certs / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with contextlib.ExitStack() as running:
        neutron = running.enter_context(Neutron())
        neutron.records["ports"] = [{"id": PORT, "network_id": caller.new_uuid()}]
        services = {"keystone": stack.keystone, "placement": stack.placement, "neutron": neutron}
        yield {
            name: (running.enter_context(Relay(service.port, context)).port, service.port)
            for name, service in services.items()
        }


def pointing(service, url, **options):
    """The configuration that gives one service this address."""
    section = "neutron" if service == "neutron" else "placement"
    return {section: {"auth_url" if service == "keystone" else "endpoint_override": url, **options}}


def over_tls(stack, ports, certs, service, host="localhost", ca="ca", client="client", **more):
    port = more.pop("port", ports[service][0])
    options = {"cafile": ca and certs / f"{ca}.pem", "timeout": 10, **more}
    if client:
        options |= {"certfile": certs / f"{client}.pem", "keyfile": certs / f"{client}.key"}
    plain = {"neutron": {"endpoint_override": f"http://{LOOPBACK}:{ports['neutron'][1]}"}}
    return stack.novasched("ask", plain | pointing(service, f"https://{host}:{port}", **options))


def complaint(stack, worker, service):
    """What the worker logs of a service that it cannot use. Only Neutron is not tried at start."""
    if service == "neutron":
        with worker, pytest.raises(exception.NovaException):
            stack.caller().select(with_port(PORT))
    else:
        worker.spawn().wait_for(lambda: not worker.running or "cannot start" in worker.log(), "it")
        worker.stop()
        assert "ready to schedule" not in worker.log()
    assert stack.allocations() == {}
    return worker.log()


SERVICES = ["keystone", "placement", "neutron"]


@pytest.mark.parametrize("service", SERVICES)
def test_a_web_service_is_reached_over_tls(seeded, ports, certs, service):
    lax = {"host": LOOPBACK, "ca": "other-ca", "insecure": True}
    for settings in ({}, lax):
        with over_tls(seeded, ports, certs, service, **settings) as worker:
            assert seeded.caller().select(with_port(PORT))
        assert (WARNING in worker.log()) == bool(settings)


@pytest.mark.parametrize("service", SERVICES)
def test_a_doubtful_web_service_is_refused(seeded, ports, certs, service):
    unanswered = f"no answer from {service.title()}"
    for flaw, reason in (
        ({"host": LOOPBACK}, "not valid for name"),
        ({"ca": "other-ca"}, "not a trusted CA"),
        ({"ca": None}, "not a trusted CA"),
        ({"client": None}, unanswered),
        ({"port": ports[service][1], "insecure": True, "timeout": 1}, unanswered),
    ):
        worker = over_tls(seeded, ports, certs, service, **flaw)
        assert reason in complaint(seeded, worker, service), flaw


def test_a_missing_cafile_matters_only_over_tls(seeded, ports, certs):
    with seeded.novasched("ask", {"placement": {"cafile": certs / "absent.pem"}}):
        assert seeded.caller().ranking() == ["big", "small"]
    worker = over_tls(seeded, ports, certs, "placement", ca="absent")
    assert f"cannot read {certs}/absent.pem" in refusal_to_start(worker)


def test_the_cas_can_come_from_the_variable_that_requests_reads(seeded, ports, certs):
    worker = over_tls(seeded, ports, certs, "placement", ca=None)
    worker.env["REQUESTS_CA_BUNDLE"] = str(certs / "ca.pem")
    with worker:
        assert seeded.caller().ranking() == ["big", "small"]


@pytest.mark.parametrize("service", SERVICES)
def test_no_token_or_password_follows_a_redirect(seeded, service):
    with Recorder(200) as elsewhere, Recorder(307, {"Location": elsewhere.url}) as moved:
        worker = seeded.novasched("ask", pointing(service, moved.url))
        assert "307" in complaint(seeded, worker, service)

    assert moved.requests
    assert elsewhere.connections == 0


def test_the_brokers_verification_can_be_turned_off_with_a_warning(seeded, sender, certs):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certs / "self-signed.pem", certs / "self-signed.key")
    with Relay(seeded.rabbit.port, context) as relay:
        url = seeded.rabbit.url("/", rabbit.WORKER, relay.port)
        config = {
            "DEFAULT": {"transport_url": f"{url}?ssl=true"},
            "novasched": {"broker_tls_insecure": True},
        }
        with seeded.novasched("ask", config) as worker:
            assert sender.host(arguments()) == "big"
    assert WARNING in worker.log()
