"""Each of Nova's libraries and novasched meet the same certificate, and must agree on it."""

import contextlib
import shutil
import ssl
from dataclasses import dataclass
from urllib.parse import urlencode

import kombu.exceptions
import oslo_messaging
import pytest
import sqlalchemy
from keystoneauth1 import exceptions, session
from oslo_config import cfg

from lab import rabbit, schemas
from lab.certificates import issue
from lab.mariadb import MariaDB
from lab.process import LOOPBACK, run
from messaging.relay import Relay
from security.tools import findings

CA = "basicConstraints=critical,CA:TRUE"
NAMED = "subjectAltName=DNS:localhost"
EXPIRED = ["-days", "-1"]
#: Lets the servers use weak certificates.
ANY_STRENGTH = "DEFAULT:@SECLEVEL=0"

#: By the subject of its finding in `novasched check`.
WEB, BROKER, DATABASE = EVERY = ("Placement", "RabbitMQ", "main database")
NONE = ()


@dataclass(frozen=True)
class Case:
    #: What the server sends, its own certificate first.
    chain: str
    accepted_by: tuple[str, ...]
    #: Part of our message where it is refused.
    advice: str = ""
    ca: str = "root.pem"
    host: str = "localhost"
    verify: bool = True
    check_name: bool = True


NO_NAME = "reissue it with subjectAltName = DNS:localhost"
UNTRUSTED = "not a trusted CA"
CASES = {
    "ordinary": Case("plain", EVERY),
    "by address": Case("address", EVERY, host=LOOPBACK),
    "address as the common name": Case("cn-address", NONE, f"IP:{LOOPBACK}", host=LOOPBACK),
    "common name only": Case("cn", (BROKER, DATABASE), NO_NAME),
    "common name beside an address": Case("address", (BROKER, DATABASE), NO_NAME),
    "common name beside another name": Case("misnamed", NONE, NO_NAME),
    "no name, and none checked": Case("nameless", (DATABASE,), NO_NAME, check_name=False),
    "version 1": Case("v1", (BROKER, DATABASE), NO_NAME),
    "version 1, unverified": Case("v1", EVERY, verify=False),
    "version 1, expired": Case("v1-expired", NONE, "renew it"),
    "version 1, forged": Case("v1-forged", NONE, "no signature that"),
    "version 1 root": Case("under-old-root", EVERY, ca="old-root.pem"),
    "version 1, signed by a server": Case("v1-under-plain plain", NONE, "may not sign"),
    "version 1 intermediate": Case("under-v1 v1", NONE, "may not sign"),
    "marked as a CA": Case("marked", EVERY),
    "self-signed": Case("selfie", EVERY, ca="selfie.pem"),
    "self-signed, no CA": Case("selfie-leaf", EVERY, ca="selfie-leaf.pem"),
    "self-signed, version 1": Case("selfie-v1", (BROKER, DATABASE), NO_NAME, ca="selfie-v1.pem"),
    "self-signed, expired": Case("selfie-expired", NONE, "renew it", ca="selfie-expired.pem"),
    "self-signed, unknown": Case("selfie", NONE, UNTRUSTED),
    "intermediate": Case("under-middle middle", EVERY),
    "intermediate not sent": Case("under-middle", NONE, UNTRUSTED),
    "chain too long": Case("deep lower middle", NONE, "may not sign"),
    "root that is no CA": Case("under-selfie-leaf", NONE, "may not sign", ca="selfie-leaf.pem"),
    "expired root": Case("under-expired-root", NONE, "renew it", ca="expired-root.pem"),
    "for clients only": Case("client", NONE, "serverAuth"),
    "for signing lists only": Case("lists", NONE, "digitalSignature"),
    "unknown critical extension": Case("critical", NONE, "1.2.3.4"),
    "within a CA's names": Case("inside narrow", EVERY),
    "outside a CA's names": Case("outside elsewhere", NONE, "nameConstraints"),
    "outside a CA's names, marked as a CA": Case("outside-marked elsewhere", NONE, "CA:FALSE"),
    "SHA-1": Case("sha1", NONE, "SHA-256"),
    "RSA": Case("rsa", EVERY),
    "short key": Case("short", NONE, "2048"),
    "short key, unverified": Case("short", EVERY, verify=False),
    "folder": Case("plain", (WEB, DATABASE), "hashed", ca="hashed"),
    "folder without hashes": Case("plain", NONE, "unhashed", ca="unhashed"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddities")

    def server(name, issuer, *extensions, subject="localhost", **more):
        issue(folder, name, issuer, *extensions, subject=subject, **more)

    issue(folder, "root", None, CA, key=["rsa:2048"])
    issue(folder, "impostor", None, CA, subject="root", key=["rsa:2048"])
    issue(folder, "old-root", None)
    issue(folder, "expired-root", None, CA, options=EXPIRED)
    issue(folder, "middle", "root", f"{CA},pathlen:0")
    issue(folder, "lower", "middle", CA)
    issue(folder, "narrow", "root", CA, "nameConstraints=critical,permitted;DNS:localhost")
    issue(folder, "elsewhere", "root", CA, "nameConstraints=critical,permitted;DNS:cloud.test")
    server("plain", "root", NAMED, "basicConstraints=CA:FALSE", subject="plain")
    server("address", "root", f"subjectAltName=IP:{LOOPBACK}")
    server("cn", "root", "basicConstraints=CA:FALSE")
    server("cn-address", "root", "basicConstraints=CA:FALSE", subject=LOOPBACK)
    server("misnamed", "root", "subjectAltName=DNS:db.cloud.test")
    server("nameless", "root", "basicConstraints=CA:FALSE", subject="Auto_Generated")
    server("v1", "root")
    server("v1-expired", "root", options=EXPIRED)
    server("v1-forged", "impostor")
    server("v1-under-plain", "plain")
    server("marked", "root", NAMED, CA)
    server("selfie", None, NAMED, CA)
    server("selfie-leaf", None, NAMED, "basicConstraints=CA:FALSE", subject="selfie")
    server("selfie-v1", None)
    server("selfie-expired", None, NAMED, CA, options=EXPIRED)
    for issuer in ("old-root", "expired-root", "middle", "selfie-leaf", "v1"):
        server(f"under-{issuer}", issuer, NAMED, subject="server")
    server("deep", "lower", NAMED, CA)
    server("client", "root", NAMED, "extendedKeyUsage=clientAuth")
    server("lists", "root", NAMED, "keyUsage=cRLSign", key=["rsa:2048"])
    server("critical", "root", NAMED, CA, "1.2.3.4=critical,ASN1:NULL")
    server("inside", "narrow", NAMED)
    server("outside", "elsewhere", NAMED)
    server("outside-marked", "elsewhere", NAMED, CA)
    server("sha1", "root", NAMED, options=["-sha1"])
    server("rsa", "root", NAMED, key=["rsa:2048"])
    server("short", "root", NAMED, key=["rsa:1024"])
    for name in ("hashed", "unhashed"):
        (folder / name).mkdir()
        shutil.copy(folder / "root.pem", folder / name)
    run(["openssl", "rehash", folder / "hashed"])
    return folder


def put_in_use(folder, chain):
    names = chain.split()
    (folder / "used.pem").write_text("".join((folder / f"{it}.pem").read_text() for it in names))
    shutil.copy(folder / f"{names[0]}.key", folder / "used.key")


@pytest.fixture(scope="module")
def database(stack, folder):
    put_in_use(folder, "plain")
    options = [f"--ssl-cert={folder}/used.pem", f"--ssl-key={folder}/used.key"]
    server = MariaDB(stack.folder, schemas.template(), options, "mariadb-oddities")
    # Only a configuration file can lower OpenSSL's demands before the certificate is loaded.
    (folder / "openssl.cnf").write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
        f"[c]\nCipherString = {ANY_STRENGTH}\n"
    )
    server.env["OPENSSL_CONF"] = str(folder / "openssl.cnf")
    with server:
        yield server
        server.kill()
    shutil.rmtree(server.data)


def keystoneauth_accepts(url, verify):
    try:
        session.Session(verify=verify).get(url, authenticated=False)
    except exceptions.SSLError:
        return False
    return True


def oslo_messaging_accepts(url):
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), f"{url}&kombu_reconnect_delay=0")
    target = oslo_messaging.Target(exchange="nova", topic="nobody")
    client = oslo_messaging.get_rpc_client(transport, target)
    try:
        client.prepare(retry=0).cast({}, "anything")
    except kombu.exceptions.OperationalError:
        return False
    finally:
        transport.cleanup()
    return True


def pymysql_accepts(url):
    try:
        sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect().close()
    except sqlalchemy.exc.OperationalError:
        return False
    return True


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_certificate_is_accepted_where_novas_library_accepts_it(stack, folder, database, case):
    put_in_use(folder, case.chain)
    database.query("FLUSH SSL")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers(ANY_STRENGTH)
    context.load_cert_chain(folder / "used.pem", folder / "used.key")
    # MariaDB speaks TLS 1.3, in which a key is proved in another way.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    ca = folder / case.ca
    broker_query, database_query = {"ssl": "true"}, {}
    if case.verify:
        broker_query["ssl_ca_file"] = database_query["ssl_capath" if ca.is_dir() else "ssl_ca"] = ca
    else:
        database_query["ssl_verify_cert"] = "false"
    if not case.check_name:
        database_query["ssl_check_hostname"] = "false"

    def at_host(url, query):
        return f"{url.replace(LOOPBACK, case.host)}?{urlencode(query)}"

    with contextlib.ExitStack() as running:
        web = running.enter_context(Relay(stack.placement.port, context))
        broker = running.enter_context(Relay(stack.rabbit.port, context))
        web_url = f"https://{case.host}:{web.port}"
        broker_url = at_host(stack.rabbit.url("/", rabbit.WORKER, broker.port), broker_query)
        database_url = at_host(database.url("nova_cell0", schemas.WORKER), database_query)
        novas = {
            WEB: keystoneauth_accepts(web_url, case.verify and str(ca)),
            # Only novasched has an option that turns the broker's verification off.
            BROKER: not case.verify or oslo_messaging_accepts(broker_url),
            DATABASE: pymysql_accepts(database_url),
        }
        config = {
            "DEFAULT": {"transport_url": broker_url},
            "database": {"connection": database_url},
            "placement": {"endpoint_override": web_url, "cafile": ca, "insecure": not case.verify},
            "novasched": {"broker_tls_insecure": not case.verify},
        }
        found = findings(stack, config)

    assert novas == {service: service in case.accepted_by for service in EVERY}
    for service, is_accepted in novas.items():
        ours = [it for it in found if it["subject"] == service]
        problems = [it["detail"] for it in ours if it["severity"] == "problem"]
        assert ours, found
        assert bool(problems) != is_accepted, (service, problems)
        assert all(case.advice in problem for problem in problems), problems
