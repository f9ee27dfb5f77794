"""oslo.messaging's own client understands our answers."""

import pytest
from nova import exception

from messaging.rig import CONTEXT, remote_error

pytestmark = pytest.mark.quick


@pytest.fixture
def rabbit(bare_broker):
    """The standalone tests' broker, which saves the quick suite from starting another."""
    return bare_broker


@pytest.fixture
def vhosts():
    return ["/"]


def test_results_failures_and_pings_reach_oslos_client(rig):
    toy, client = rig.toy(), rig.client()
    args = {"text": 'é"\\\n😀', "ratio": 0.1, "nested": [{"a": None}]}
    assert client.call(CONTEXT, "echo", **args) == args
    assert client.call(CONTEXT, "whoami") == ["ann", "shop", False, ["member"]]
    assert toy.expect("began")["request_id"] == "req-test"

    with pytest.raises(exception.NoValidHost) as caught:
        client.call(CONTEXT, "refuse")
    assert caught.value.format_message() == "No valid host was found. Full."
    assert caught.value.kwargs == {"reason": "Full.", "code": 500}

    assert remote_error(client, "nothing")[0] == "NoSuchMethod"
    assert remote_error(client.prepare(version="4.6"), "echo") == (
        "UnsupportedVersion",
        "Endpoint does not support RPC version 4.6. Attempted method: echo",
    )
    base = client.prepare(namespace="baseapi", version="1.1", server="toy")
    assert base.call(CONTEXT, "ping", arg=[1]) == {"service": "scheduler", "arg": [1]}
    assert base.call(CONTEXT, "get_backdoor_port") is None
    assert client.prepare(version="1.0").call(CONTEXT, "oslo_rpc_server_ping") == "pong"
