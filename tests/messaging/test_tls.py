"""TLS to the broker, whose certificate names `localhost` and which demands one of us."""

import ssl

from lab.process import LOOPBACK
from lab.rabbit import WORKER
from messaging.relay import Relay


def conf(rig, tls, host="localhost", port=None, ca="ca", identity="client", extra=None, **options):
    url = f"rabbit://{WORKER.name}:{WORKER.password}@{host}:{port or tls.port}/{rig.vhost}?ssl=true"
    if ca:
        options["ssl_ca_file"] = tls.folder / f"{ca}.pem"
    if identity:
        options["ssl_cert_file"] = tls.folder / f"{identity}.pem"
        options["ssl_key_file"] = tls.folder / f"{identity}.key"
    return rig.conf({"DEFAULT": {"transport_url": url}, "novasched": extra or {}}, **options)


def test_only_verified_connections_are_made(rig, tls):
    toy = rig.toy(conf(rig, tls))
    assert "verification is off" not in toy.log()
    for settings in (
        {"tls_maximum_version": 1.2},
        {"tls_minimum_version": 1.3},
        {"identity": "client-v1"},
    ):
        assert rig.send(conf(rig, tls, **settings), "call", "echo").stdout == "{}\n"
    for flaw, reason in (
        ({"host": LOOPBACK}, "not valid for name"),
        ({"ca": "other-ca"}, "not a trusted CA"),
        ({"ca": None}, "not a trusted CA"),
        ({"ca": "other-ca", "ssl_enforce_hostname_verification": False}, "not a trusted CA"),
        ({"identity": None}, "cannot connect"),
        ({"port": rig.rabbit.port}, "cannot connect"),
    ):
        assert reason in rig.send(conf(rig, tls, **flaw), "call", "echo").stderr, flaw
    assert len(toy.events("began")) == 3


def test_turning_verification_off_works_and_warns(rig, tls):
    rig.toy()
    for lax in (
        conf(rig, tls, host=LOOPBACK, ssl_enforce_hostname_verification=False),
        conf(rig, tls, host=LOOPBACK, ca=None, extra={"broker_tls_insecure": True}),
    ):
        done = rig.send(lax, "call", "echo")
        assert done.stdout == "{}\n"
        assert "verification is off" in done.stderr


def test_a_self_signed_certificate_can_be_its_own_ca(rig, tls):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.folder / "self-signed.pem", tls.folder / "self-signed.key")
    port = rig.cleanup.enter_context(Relay(rig.rabbit.port, context)).port
    rig.toy()
    assert rig.send(conf(rig, tls, port=port, ca="self-signed"), "call", "echo").stdout == "{}\n"
    for flaw in ({"ca": "ca"}, {"ca": "self-signed", "host": LOOPBACK}):
        refusal = rig.send(conf(rig, tls, port=port, **flaw), "call", "echo").stderr
        assert "TLS failed: the certificate of" in refusal
