"""What RabbitMQ 4 does differently from Debian's broker."""

import pytest

from lab.process import run_folder, wait_until
from lab.rabbit import RabbitMQ4
from messaging import test_redelivery
from messaging.rig import CONTEXT, Rig
from messaging.test_topology import Endpoint

#: RabbitMQ 4 drops a message after so many deliveries, unless its queue says otherwise.
DEFAULT_DELIVERY_LIMIT = 20


@pytest.fixture
def rig():
    folder = run_folder("rabbitmq4")
    with RabbitMQ4(folder) as rabbit:
        rig = Rig(rabbit, "/", folder)
        with rig.cleanup:
            yield rig


def test_a_delivery_limit_of_minus_one_is_no_limit(rig):
    settings = {"rabbit_quorum_queue": True, "rabbit_quorum_delivery_limit": -1}
    toy = rig.toy(rig.conf(**settings))
    assert toy.stop() == 0
    rig.client(**settings).cast(CONTEXT, "echo", tag="unlucky")

    for _ in range(DEFAULT_DELIVERY_LIMIT + 5):
        channel = rig.channel()
        wait_until(lambda it=channel: it.basic_get("scheduler")[0], "the message to come back")
        channel.connection.close()

    toy.start().expect("began", tag="unlucky")
    # The broker would refuse Python if it declared the queues with other arguments.
    python = Endpoint()
    toy.stop()
    rig.python_server(python, **settings)
    rig.client(**settings).cast(CONTEXT, "echo", tag="next")
    assert wait_until(python.tags.copy, "Python to get the cast") == ["next"]


@pytest.mark.parametrize("kind", test_redelivery.KINDS)
@pytest.mark.parametrize(
    "check",
    [
        test_redelivery.test_a_worker_that_is_draining_is_no_other_kind_and_hides_none,
        test_redelivery.test_calls_that_only_wait_do_not_use_up_the_prefetch,
    ],
)
def test_cancelled_consumers_are_counted_as_on_the_older_broker(rig, check, kind):
    check(rig, test_redelivery.KINDS[kind])
