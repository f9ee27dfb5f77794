"""A cell's statements fail while its database stays up."""

from contextlib import contextmanager

import pytest
from nova import exception, objects

from lab import caller
from lab.cloud import Cloud, Group, Guest, Host, uuid_of
from lab.stack import MODES
from security.tools import JSON_LOG, records

pytestmark = pytest.mark.parametrize("mode", MODES)

CONFIG = JSON_LOG | {"novasched": {"refresh_interval": 3600, "http_listen": "off"}}
ALWAYS = 10**6


@contextmanager
def failing(stack, statements, cell=1):
    """The next so many statements that read the cell's services fail."""
    with stack.database.transaction() as cursor:
        cursor.execute(f"USE nova_cell{cell}")
        cursor.execute("CREATE SEQUENCE statements")
        cursor.execute(
            "CREATE FUNCTION works() RETURNS BOOL DETERMINISTIC BEGIN"
            f" IF NEXTVAL(statements) <= {statements} THEN SIGNAL SQLSTATE 'HY000'"
            " SET MYSQL_ERRNO = 1205, MESSAGE_TEXT = 'Lock wait timeout exceeded'; END IF;"
            " RETURN TRUE; END"
        )
        cursor.execute("RENAME TABLE services TO kept")
        cursor.execute("CREATE VIEW services AS SELECT * FROM kept WHERE works()")
        try:
            yield
            cursor.execute("SELECT NEXTVAL(statements) AS next")
            assert cursor.fetchone()["next"] > 1, "no statement failed"
        finally:
            cursor.execute("DROP VIEW services")
            cursor.execute("RENAME TABLE kept TO services")
            cursor.execute("DROP FUNCTION works")
            cursor.execute("DROP SEQUENCE statements")


def outcomes(worker):
    return [record["outcome"] for record in records(worker, event="decision")]


def sized(memory_mb, **fields):
    return caller.request_spec(caller.flavor(memory_mb=memory_mb), **fields)


@pytest.mark.alone
def test_one_failed_statement_is_tried_again(stack, mode):
    stack.seed(Cloud([Host("only")], cells=[1]))
    with stack.novasched(mode, CONFIG), failing(stack, 1):
        assert [stack.caller().ranking() for _ in range(3)] == [["only"]] * 3


@pytest.mark.alone
def test_a_cell_that_keeps_failing_fails_calls_and_is_used_as_soon_as_it_works(stack, mode):
    stack.seed(Cloud([Host("only")], cells=[1]))
    with stack.novasched(mode, CONFIG) as worker:
        with failing(stack, ALWAYS):
            for _ in range(2):
                with pytest.raises(exception.NoValidHost, match="The scheduler failed"):
                    stack.caller().ranking()
        assert stack.caller().ranking() == ["only"]

    assert outcomes(worker) == ["failed", "failed", "placed"]


def test_a_refusal_is_a_failure_only_if_the_silent_cell_could_have_changed_it(stack, mode):
    hosts = [Host("small", 1, memory_mb=1024), Host("big", 2, memory_mb=4096)]
    hosts.append(Host("disabled", 1, forced_down=True, memory_mb=1024))
    stack.seed(Cloud(hosts))
    in_cell1 = objects.Destination(cell=caller.cell_mapping(1))
    named = objects.Destination(host="disabled", node="disabled")
    requests = [
        (sized(2048), "failed"),
        (sized(512), "placed"),
        (sized(8192), "refused"),
        (sized(2048, requested_destination=in_cell1), "refused"),
        (sized(512, requested_destination=named), "refused"),
    ]
    with stack.novasched(mode, CONFIG) as worker, failing(stack, ALWAYS, cell=2):
        for request, outcome in requests:
            if outcome == "placed":
                assert stack.caller().ranking(request) == ["small"]
            else:
                with pytest.raises(exception.NoValidHost):
                    stack.caller().ranking(request)

    assert outcomes(worker) == [outcome for _, outcome in requests]


@pytest.mark.parametrize(
    ("policy", "outcome"),
    [("anti-affinity", "placed"), ("soft-affinity", "placed"), ("affinity", "failed")],
)
def test_a_member_in_a_silent_cell_stops_only_an_affinity_group(stack, mode, policy, outcome):
    group = Group("group", policy, [member := uuid_of("member")])
    cloud = Cloud([Host("free", 1), Host("silent", 2, guests=[Guest(member)])], groups=[group])
    stack.seed(cloud)
    # The conductor leaves out the hosts of a cell that does not answer.
    request = caller.request_spec(instance_group=caller.server_group(group, Cloud()))
    with stack.novasched(mode, CONFIG) as worker:
        stack.database.query("RENAME TABLE nova_cell2.instances TO nova_cell2.kept")
        try:
            assert (outcome, stack.caller().ranking(request)) == ("placed", ["free"])
        except exception.NoValidHost:
            pass
        finally:
            stack.database.query("RENAME TABLE nova_cell2.kept TO nova_cell2.instances")

    assert outcomes(worker) == [outcome]
