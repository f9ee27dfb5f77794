"""`check` names each problem that is planted in a working installation."""

import json
import subprocess

import pytest

from lab import identity, rabbit, schemas
from lab.cloud import Aggregate, Cloud, Host
from lab.mariadb import Account
from lab.process import LOOPBACK, PATIENCE, ROOT, free_port, novasched_binary
from lab.stack import MODES

READER = Account("reader", "reader-db-secret")
NOBODY = identity.User("member", "member-keystone-secret", "service")
MUTE = rabbit.User("mute", "mute-secret", write="^(nova|scheduler)")
DISCOVERY = {"scheduler": {"discover_hosts_in_cells_interval": 5}}


def cloud():
    return Cloud([Host("one"), Host("two", alive=False)])


@pytest.fixture(scope="module", autouse=True)
def _cloud(stack):
    stack.seed(cloud())
    stack.keystone.add_user(NOBODY, "member")
    stack.database.add_account(
        READER,
        *(f"SELECT ON {schema}.*" for schema in ["nova_api", *schemas.CELL_SCHEMAS[:2]]),
        "SELECT ON placement.resource_providers",
    )


def run(*arguments):
    argv = [novasched_binary(), "check", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False)


def check(stack, *configs, mode="mirror", flags=("--json",)):
    _, path = stack.write_config("check", stack.novasched_config(mode, "ask"), *configs)
    path.chmod(0o600)
    return run("--config-file", path, *flags)


def problems(done):
    """By subject, all that is said of its problems."""
    assert done.returncode == 3, done.stdout + done.stderr
    assert "secret" not in done.stdout + done.stderr
    found = {}
    for each in json.loads(done.stdout)["findings"]:
        if each["severity"] == "problem":
            said = f"{each['detail']} {each['fix'] or ''}\n"
            found[each["subject"]] = found.get(each["subject"], "") + said
    return found


@pytest.mark.parametrize("mode", MODES)
def test_the_least_rights_are_enough_and_nothing_is_written(stack, mode):
    done = check(stack, DISCOVERY, mode=mode, flags=())

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Mode: {mode}." in done.stdout
    assert "1 of 2 compute nodes are enabled and up" in done.stdout
    assert "warning" not in done.stdout
    assert stack.database.query("SELECT id FROM nova_cell0.services") == []
    assert len(stack.database.query("SELECT id FROM nova_api.host_mappings")) == 2


def test_each_mistake_is_named_with_its_option(stack):
    database, closed = stack.database, free_port()
    wrong = Account(schemas.WORKER.name, "wrong-secret")
    for section, options, subject, words in [
        ("filter_scheduler", {"enabled_filters": "Nope"}, "configuration", "Nope"),
        ("novasched", {"placement_databse": "x"}, "configuration", "placement_database"),
        (
            "DEFAULT",
            {"transport_url": stack.rabbit.url("ask", port=closed)},
            "RabbitMQ",
            "start RabbitMQ",
        ),
        (
            "DEFAULT",
            {"transport_url": stack.rabbit.url("ask", rabbit.User("novasched", "wrong-secret"))},
            "RabbitMQ",
            "transport_url",
        ),
        (
            "api_database",
            {"connection": database.url("nova_api", wrong)},
            "API database",
            "Access denied",
        ),
        (
            "api_database",
            {"connection": database.url("nova_cell1", schemas.WORKER)},
            "API database",
            "name the right database",
        ),
        (
            "novasched",
            {"placement_database": database.url("placement", schemas.WORKER, closed)},
            "Placement database",
            "start the server",
        ),
        ("placement", {"password": "wrong-secret"}, "Keystone", "rejected"),
        ("placement", {"auth_url": f"http://{LOOPBACK}:{closed}"}, "Keystone", "auth_url"),
        ("placement", {"region_name": "Atlantis"}, "Placement", "region_name"),
        ("placement", stack.keystone.auth_options(NOBODY), "Placement", "service role"),
    ]:
        found = problems(check(stack, {section: options}))
        assert list(found) == [subject], (options, found)
        assert words in found[subject], found


def test_every_missing_grant_is_named_at_once_and_the_fixes_work(stack):
    config = {
        "api_database": {"connection": stack.database.url("nova_api", READER)},
        "database": {"connection": stack.database.url("nova_cell0", READER)},
        "novasched": {"placement_database": stack.database.url("placement", READER)},
    }
    found = problems(check(stack, DISCOVERY, config))

    assert "INSERT on nova_cell0.services" in found["main database"]
    assert "UPDATE on nova_cell0.services" in found["main database"]
    assert "INSERT on nova_api.host_mappings" in found["API database"]
    assert "UPDATE (mapped, updated_at) on nova_cell1.compute_nodes" in found["cell cell1"]
    assert "Access denied" in found["cell cell2"]
    assert "SELECT on placement.allocations" in found["Placement database"]

    stack.database.query(f"GRANT SELECT ON nova_cell2.services TO {READER.name}@'{LOOPBACK}'")
    for each in json.loads(check(stack, DISCOVERY, config).stdout)["findings"]:
        if each["severity"] == "problem":
            stack.database.query(each["fix"])
    with stack.novasched("mirror", DISCOVERY | config, "ask") as worker:
        assert check(stack, DISCOVERY, config).returncode == 0
        quorum = {"oslo_messaging_rabbit": {"rabbit_quorum_queue": True}}
        assert "same queue options" in problems(check(stack, quorum))["RabbitMQ"]
        assert "denied" not in worker.log()


def test_a_database_that_cannot_take_a_heartbeat(stack):
    narrow = Account("narrow", "narrow-db-secret")
    grants = "SELECT, INSERT (host, report_count), UPDATE (report_count) ON nova_cell0.services"
    stack.database.add_account(narrow, grants)
    config = {"database": {"connection": stack.database.url("nova_cell0", narrow)}}
    assert problems(check(stack, config))["main database"].count(" lacks ") == 2

    stack.database.query("SET GLOBAL read_only = ON")
    try:
        assert "read-only" in problems(check(stack))["main database"]
    finally:
        stack.database.query("SET GLOBAL read_only = OFF")


def test_a_user_that_cannot_reply_is_found_out(stack):
    stack.rabbit.ctl("add_user", MUTE.name, MUTE.password)
    stack.rabbit.ctl("set_permissions", "-p", "ask", MUTE.name, ".*", MUTE.write, ".*")

    found = problems(check(stack, {"DEFAULT": {"transport_url": stack.rabbit.url("ask", MUTE)}}))
    assert "amq.default" in found["RabbitMQ"]
    assert "ACCESS_REFUSED" in found["RabbitMQ"]


def test_a_cloud_file(stack, tmp_path):
    path, broker = tmp_path / "cloud.yaml", ["--transport-url", stack.rabbit.url("ask")]
    path.write_text((ROOT / "config/cloud.yaml").read_text())
    assert json.loads(run("--cloud", path, "--json", *broker).stdout)["mode"] == "standalone"
    assert [each.name for each in tmp_path.iterdir()] == ["cloud.yaml"]

    path.write_text("hosts:\n  - name: a\n    vcpu: 4\n")
    assert "cloud.yaml:3" in problems(run("--cloud", path, "--json", *broker))["cloud"]


def test_every_mistake_is_named_in_one_run(stack):
    mistakes = {
        "scheduler": {"max_attempts": 0, "image_metadata_prefilter": "perhaps"},
        "filter_scheduler": {"enabled_filters": "RetryFilter,CoreFilter", "host_subset_size": "x"},
        "novasched": {"claim_timout": 1, "refresh_intervall": 1},
        "api_database": {"connection": "sqlite://"},
        "database": {"connection": ""},
        "oslo_messaging_rabbit": {"ssl": "perhaps", "rabbit_login_method": "GSSAPI"},
    }
    said = problems(check(stack, mistakes))["configuration"]

    named = [f"[{section}] {key}: " for section, keys in mistakes.items() for key in keys]
    assert [said.count(each) for each in named] == [1] * said.count("\n"), said
    assert "CoreFilter was removed" in said

    wrong = {"scheduler": {"max_attempts": 0}, "placement": {"password": "wrong-secret"}}
    assert list(problems(check(stack, wrong))) == ["configuration", "Keystone"]


def test_an_option_without_effect_is_not_called_understood(stack):
    assert "every option is understood" in check(stack, flags=()).stdout
    for section, key, value, words in [
        ("filter_scheduler", "ram_weight_multipler", -1, "did you mean ram_weight_multiplier?"),
        ("DEFAULT", "scheduler_default_filters", "RamFilter", "scheduler_default_filters"),
        ("DEFAULT", "log_config_append", "/etc/nova/logging.conf", "has no effect"),
        ("metrics", "weight_setting", "cpu", "not name=number"),
        ("scheduler", "query_placement_for_routed_network_aggregates", True, "[neutron] auth_type"),
        ("neutron", "auth_type", "password", "[neutron] username"),
        ("neutron", "cafile", "/none/ca.pem", "/none/ca.pem"),
    ]:
        done = check(stack, {section: {key: value}}, flags=())
        assert (done.returncode, "understood" in done.stdout) == (0, False), done.stdout
        assert words in done.stdout


def test_what_stops_a_worker_on_its_own_machine_is_a_problem(stack, tmp_path):
    tls = f"{stack.rabbit.url('ask')}?ssl=true&ssl_ca_file={tmp_path}/none.pem"
    for config, subject in [
        ({"novasched": {"http_listen": "0.0.0.0:9470"}}, "configuration"),
        ({"novasched": {"http_listen": "192.0.2.1:9470", "http_token": "x" * 16}}, "listener"),
        ({"DEFAULT": {"log_dir": tmp_path / "none"}}, "log"),
        ({"DEFAULT": {"log_file": tmp_path}}, "log"),
        (
            {"oslo_messaging_notifications": {"driver": "messagingv2", "transport_url": tls}},
            "notifications",
        ),
    ]:
        assert list(problems(check(stack, config))) == [subject]
        assert stack.novasched("mirror", config, "ask").spawn().wait_exit() == 1

    assert list(problems(check(stack, flags=["--json", f"--log-file={tmp_path}/a/b"]))) == ["log"]
    assert check(stack, {"DEFAULT": {"log_dir": tmp_path}}).returncode == 0
    assert list(tmp_path.iterdir()) == []

    flags = ["--cloud", ROOT / "config/cloud.yaml", "--transport-url", stack.rabbit.url("ask")]
    assert list(problems(run(*flags, "--json", "--ledger", tmp_path / "a/b"))) == ["ledger"]


def test_a_host_that_was_never_discovered_and_a_ratio_on_an_aggregate(stack):
    ratio = Aggregate("dense", ["one"], {"ram_allocation_ratio": "2"})
    stack.seed(Cloud([Host("one"), Host("new", mapped=False)], [ratio]))
    try:
        said = problems(check(stack))["hosts"]
        assert "not mapped" in said
        assert "1 (new) run `nova-manage cell_v2 discover_hosts`" in said

        done = check(stack, DISCOVERY, flags=())
        assert (done.returncode, "not mapped" in done.stdout) == (0, True)
        assert "ram_allocation_ratio is ignored, as it is by Nova: 1 (dense)" in done.stdout
    finally:
        stack.seed(cloud())
