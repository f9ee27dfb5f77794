"""Where secrets are kept, and where they must never appear."""

import json
import re

import pytest
import requests
from nova import objects

from lab import caller, conf, identity, rabbit, schemas
from lab.mariadb import Account
from lab.process import LOOPBACK, PATIENCE, free_port
from security.tools import (
    DATA,
    JSON_LOG,
    Recorder,
    arguments,
    records,
    refusal_to_start,
    with_port,
)

STRICT = {"novasched": {"strict_file_permissions": True}}
#: Every password of the lab ends so, and everything that a test plants begins so.
SECRETS = re.compile(r"\w+-secret|planted\S*|gAAAA\S+")


def test_the_pattern_knows_every_secret_of_the_lab(stack):
    accounts = (identity.WORKER, rabbit.WORKER, schemas.WORKER)
    for secret in (*(account.password for account in accounts), stack.keystone.token()):
        assert SECRETS.search(secret)


def worker_with_mode(stack, mode, *configs):
    worker = stack.novasched("ask", conf.merged(*configs))
    (stack.folder / f"{worker.name}.conf").chmod(mode)
    return worker


def test_a_file_that_all_can_read_is_a_warning_or_else_fatal(seeded):
    with worker_with_mode(seeded, 0o644) as worker:
        assert re.search(rf"WARN.*{worker.name}.conf holds a secret.*chmod", worker.log())
    with worker_with_mode(seeded, 0o640, STRICT) as worker:
        assert "holds a secret" not in worker.log()
    for mode in (0o644, 0o602):
        assert "strict_file_permissions" in refusal_to_start(worker_with_mode(seeded, mode, STRICT))


@pytest.mark.parametrize("kind", ["option file", "key", "key beside its certificate"])
def test_so_is_a_password_file_or_key_that_it_names(seeded, certs, tmp_path, kind):
    path, pem, key = tmp_path / "open", certs / "client.pem", certs / "client.key"
    url = f"{seeded.database.url('nova_api', schemas.WORKER)}?read_default_file={path}"
    text, config = {
        "option file": ("[client]\npassword=planted\n", {"api_database": {"connection": url}}),
        "key": (key.read_text(), {"placement": {"certfile": pem, "keyfile": path}}),
        "key beside its certificate": (
            pem.read_text() + key.read_text(),
            {"placement": {"certfile": path}},
        ),
    }[kind]
    path.write_text(text)
    path.chmod(0o644)
    worker = worker_with_mode(seeded, 0o600, STRICT, config).spawn()
    worker.wait_for(lambda: not worker.running or worker.is_ready(), "its verdict")

    assert worker.stop() == 1
    assert f"{path} holds a secret" in worker.log()
    path.chmod(0o640)
    with worker:
        assert "holds a secret" not in worker.log()


def test_planted_secrets_reach_no_log_reply_or_page(seeded, sender):
    unused, cell = f"{LOOPBACK}:{free_port()}", caller.cell_mapping(1)
    cell.database_connection = cell.transport_url = f"mysql://u:planted-cell@{unused}/nova"
    image = caller.image(direct_url=f"swift://u:planted-image@{unused}/image")
    laden = caller.request_spec(None, image, requested_destination=objects.Destination(cell=cell))
    legacy = laden.to_legacy_request_spec_dict() | {"image": {}, "instance_type": {"vcpus": 1}}
    legacy["instance_properties"] = {"user_data": "planted-user-data", "vcpus": "planted-number"}
    misplaced = arguments()
    misplaced["spec_obj"][DATA]["flavor"][DATA]["vcpus"] = "planted-value"
    context = {"auth_token": "planted-token", "password": "planted-password"}
    site = f"{LOOPBACK}:{free_port()}"

    with Recorder(500) as neutron:
        config = {
            "DEFAULT": {"debug": True},
            "novasched": {"http_listen": site, "http_token": "planted-page-token"},
            "neutron": {"endpoint_override": neutron.url},
            "notifications": {"notification_format": "both"},
            "oslo_messaging_notifications": {"driver": "log"},
        }
        with seeded.novasched("mirror", config) as worker:
            assert sender.host(arguments(laden), **context) == "big"
            seen = [
                sender.failure(args, **context)
                for args in (
                    arguments(caller.request_spec(caller.flavor(memory_mb=2**30))),
                    arguments(with_port(caller.new_uuid())),
                    {"request_spec": legacy, "filter_properties": {}},
                    misplaced,
                    '{"planted-key": planted-word}',
                )
            ]
            seen.append(sender.plain('{"vcpus": "planted-plain"}'))
            worker.wait_for_log("notification {", count=4)
            bearer = {"Authorization": "Bearer planted-page-token"}
            for path in ("/", "/page/fleet", "/page/decisions", "/metrics", "/readyz"):
                page = requests.get(f"http://{site}{path}", headers=bearer, timeout=PATIENCE)
                page.raise_for_status()
                seen.append(page.text)

    assert neutron.requests[0][1]["x-auth-token"] == "planted-token"
    assert SECRETS.findall(worker.log() + json.dumps(seen)) == []


@pytest.mark.parametrize("service", ["broker", "database", "keystone", "placement"])
def test_a_failed_login_does_not_show_what_was_tried(seeded, service):
    stranger = rabbit.User(rabbit.WORKER.name, "planted")
    database = seeded.database.url("nova_api", Account(schemas.WORKER.name, "planted"))
    with Recorder(500) as echo:
        config, complaint = {
            "broker": ({"DEFAULT": {"transport_url": seeded.rabbit.url("/", stranger)}}, "REFUSED"),
            "database": ({"api_database": {"connection": database}}, "Access denied"),
            "keystone": ({"placement": {"auth_url": echo.url}}, "Keystone answered 500"),
            "placement": ({"placement": {"endpoint_override": echo.url}}, "Placement answered 500"),
        }[service]
        worker = seeded.novasched("ask", conf.merged({"DEFAULT": {"debug": True}}, config)).spawn()
        worker.wait_for_log(complaint)
        worker.stop()

    assert SECRETS.findall(worker.log()) == []


@pytest.mark.parametrize("form", ["text", "json"])
def test_request_text_forges_no_line_and_floods_no_log(seeded, sender, form):
    forged = '\n2030-01-01T00:00:00.000Z 1 INFO audit forged\r\x1b[2J\u2028{"forged": 1}\n'
    spec = caller.request_spec(caller.flavor(name=forged + "x" * 2**20), availability_zone=forged)
    with seeded.novasched("ask", {"DEFAULT": {"use_json": form == "json"}}) as worker:
        sender.host(arguments(spec), request_id=forged, user_id=forged)
        sender.failure({}, method=forged, global_request_id=forged)

    lines = worker.log().splitlines()
    assert sum("forged" in line for line in lines) >= 2
    start = r'\{"timestamp":"[^"]+","pid":' if form == "json" else r"\S+Z "
    for line in lines:
        assert re.match(rf"{start}{worker.pid}\b", line)
        assert line.isprintable()
        assert len(line) < 10_000


def test_the_log_file_is_private_and_survives_rotation(seeded, tmp_path):
    log = tmp_path / "worker.log"
    place = {"DEFAULT": {"log_dir": tmp_path, "log_file": log.name}}
    with seeded.novasched("ask", conf.merged(JSON_LOG, place)) as worker:
        rotated = log.rename(tmp_path / "worker.log.1")
        seeded.caller().ranking()
        assert records(worker, event="decision")

    assert "ready to schedule" in rotated.read_text()
    assert '"event":"decision"' in log.read_text()
    assert log.stat().st_mode & 0o007 == 0
