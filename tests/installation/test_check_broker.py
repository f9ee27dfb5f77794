"""`check` passes on a broker only if a worker could serve there, and leaves it as it was."""

import json
import re

import pika
import pytest

from lab import conf, rabbit
from lab.cloud import Cloud, Host
from lab.process import run_folder
from lab.site import SAMPLE, Site

HOST = "controller"
#: All that a worker on a cloud file uses, and not a name more.
NAMES = {
    "configure": ["nova", "scheduler", f"scheduler.{HOST}", "scheduler_fanout", "FANOUT"],
    "write": ["amq.default", "scheduler", f"scheduler.{HOST}", "FANOUT"],
    "read": ["nova", "scheduler", f"scheduler.{HOST}", "scheduler_fanout", "FANOUT"],
}
LACKS = [(right, name) for right, names in NAMES.items() for name in names]
QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
KINDS = {
    "classic": {},
    "quorum": QUORUM | {"use_queue_manager": True},
    "stream": QUORUM | {"rabbit_stream_fanout": True, "rabbit_qos_prefetch_count": 1},
}


def user_without(right, name):
    def pattern(each):
        names = [re.escape(it) for it in NAMES[each] if (each, it) != (right, name)]
        return f"^({'|'.join(names)})$".replace("FANOUT", "scheduler_fanout_[0-9a-f]+")

    return rabbit.User(f"{right}-{name}", "secret", *map(pattern, NAMES))


EXACT = user_without("all", "nothing")
MUTE = rabbit.User("mute", "secret", write="^(?!nova$)")


@pytest.fixture(scope="module", params=[rabbit.RabbitMQ, rabbit.RabbitMQ4])
def broker(request):
    users = [rabbit.ADMIN, EXACT, MUTE, *(user_without(*lack) for lack in LACKS)]
    vhosts = ["empty", "served", "leftover", "rationed", *KINDS]
    with request.param(run_folder("check-broker"), vhosts, users) as running:
        yield running


def site_on(broker, vhost, user=rabbit.ADMIN, **sections):
    site = Site(run_folder("check"), broker.url(vhost, user))
    site.cloud_file.write_text(SAMPLE.read_text())
    conf.write(site.folder / "nova.conf", {"DEFAULT": {"host": HOST}, **sections})
    return site


def check(site):
    """The exit status, and all that is said."""
    done = site.command("check", "--cloud", "cloud.yaml", "--config-file", "nova.conf", "--json")
    findings = json.loads(done.stdout)["findings"]
    return done.returncode, "".join(f"{each['detail']}; {each['fix']}\n" for each in findings)


def connect(broker, vhost):
    return pika.BlockingConnection(pika.URLParameters(broker.amqp_url(vhost)))


def test_each_right_that_a_worker_needs_is_missed_and_no_other(broker):
    with site_on(broker, "served", EXACT) as serving:
        serving.serve(None, 1, "--config-file", "nova.conf")
        for vhost in ("empty", "served"):
            assert check(site_on(broker, vhost, EXACT))[0] == 0
            for right, name in LACKS:
                status, said = check(site_on(broker, vhost, user_without(right, name)))
                assert status == 3, (vhost, right, name)
                assert name.replace("FANOUT", "scheduler_fanout_") in said
        assert "has 1 consumer;" in check(serving)[1]


def test_a_hosts_queue_of_another_kind(broker):
    with connect(broker, "leftover") as connection:
        arguments = {"x-queue-type": "quorum"}
        connection.channel().queue_declare(f"scheduler.{HOST}", durable=True, arguments=arguments)

    status, said = check(site_on(broker, "leftover"))
    assert (status, f"scheduler.{HOST}" in said, "same queue options" in said) == (3, True, True)


def test_a_virtual_host_with_room_for_too_few_queues(broker):
    broker.ctl("set_vhost_limits", "-p", "rationed", '{"max-queues": 2}')

    status, said = check(site_on(broker, "rationed"))
    assert (status, "queue limit" in said) == (3, True), said


def test_in_a_cloud_a_broker_that_forbids_transient_queues_gets_the_options_named(stack):
    settings = "deprecated_features.permit.transient_nonexcl_queues = false"
    advice = "set rabbit_quorum_queue and rabbit_transient_quorum_queue"
    stack.seed(Cloud([Host("one")]))
    with rabbit.RabbitMQ4(run_folder("no-transient"), settings=settings) as broker:
        strict = {"DEFAULT": {"transport_url": broker.url()}}

        def checked(**sections):
            config = conf.merged(stack.novasched_config("mirror"), strict, sections)
            file = conf.write(broker.folder / "nova.conf", config)
            done = Site(broker.folder, broker.url()).command("check", "--config-file", str(file))
            return done.returncode, advice in " ".join(done.stdout.split())

        assert checked() == (3, True)
        assert checked(oslo_messaging_rabbit=QUORUM) == (0, False)
        worker = stack.novasched("mirror", strict).spawn()
        try:
            worker.wait_for_log(advice)
        finally:
            worker.kill()
        assert "scheduler" not in broker.queues()


def test_notifications_that_would_be_lost_are_a_warning(broker):
    notifying = {"oslo_messaging_notifications": {"driver": "messagingv2"}}
    assert "notifications" not in check(site_on(broker, "empty", **notifying))[1]

    for user, refused in [(EXACT, "queue 'notifications.info'"), (MUTE, "exchange 'nova'")]:
        status, said = check(site_on(broker, "empty", user, **notifying))
        assert (status, f"access to {refused}" in said) == (0, True), said


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_made_and_no_message_is_touched(broker, kind):
    with site_on(broker, kind, oslo_messaging_rabbit=KINDS[kind]) as site:
        assert check(site)[0] == 0
        assert broker.queues(vhost=kind) == {}
        with connect(broker, kind) as connection, pytest.raises(Exception, match="NOT_FOUND"):
            connection.channel().exchange_declare("nova", passive=True)
        site.serve(None, 1, "--config-file", "nova.conf")

    with connect(broker, kind) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("nova", "scheduler", b"before", mandatory=True)
        assert check(site)[0] == 0
        channel.basic_publish("nova", "scheduler", b"after", mandatory=True)
        for body in (b"before", b"after"):
            method, _, got = channel.basic_get("scheduler", auto_ack=True)
            assert (got, method.redelivered) == (body, False)
