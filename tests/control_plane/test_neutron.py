"""Requests on routed networks, when Neutron pages its answers, fails, or cannot be logged in to."""

import pytest
from nova import exception

from lab import caller, identity
from lab.cloud import Cloud, Host, Provider, uuid_of
from lab.standins import Neutron
from security.tools import JSON_LOG, Recorder, on_network, records

NETWORK = uuid_of("network")


def worker_on(stack, neutron, **options):
    login = stack.keystone.auth_options(identity.WORKER) | options
    config = {
        "neutron": login | {"endpoint_override": neutron.url},
        "scheduler": {"query_placement_for_routed_network_aggregates": True},
    }
    return stack.novasched("mirror", JSON_LOG | config)


@pytest.mark.parametrize("page_size", [1, 2])
def test_the_segments_on_every_page_count(stack, page_size):
    hosts = [Host(name) for name in ("a", "b", "c", "on no segment")]
    segments = [Provider(f"segment {host.name}") for host in hosts[:3]]
    for host, segment in zip(hosts, segments, strict=False):
        segment.aggregates = host.provider.aggregates = {uuid_of(f"hosts of {segment.name}")}
    stack.seed(Cloud(hosts, providers=segments))

    with Neutron() as neutron, worker_on(stack, neutron):
        neutron.page_size = page_size
        neutron.records["subnets"] = [
            {"id": caller.new_uuid(), "network_id": NETWORK, "segment_id": segment.uuid}
            for segment in segments
        ]

        assert sorted(stack.caller().ranking(on_network(network_id=NETWORK))) == ["a", "b", "c"]


@pytest.mark.parametrize("status", [503, 429, 401, 403])
def test_neutrons_failure_is_neither_a_refusal_nor_a_bad_request(stack, status):
    stack.seed(Cloud([Host("a")]))
    # A port is read with the caller's token, and a refusal of that is no outage.
    fields = ["network_id"] if status in (401, 403) else ["network_id", "port_id"]

    with Recorder(status) as neutron, worker_on(stack, neutron) as worker:
        for field in fields:
            with pytest.raises(exception.NoValidHost, match="The scheduler failed"):
                stack.caller().select(on_network(**{field: caller.new_uuid()}))

    decisions = records(worker, event="decision")
    assert [it["outcome"] for it in decisions] == ["failed"] * len(fields)
    assert all(it["why"].startswith(f"Neutron answered {status}") for it in decisions)


def test_a_missing_password_fails_only_the_requests_that_need_neutron(stack):
    stack.seed(Cloud([Host("a")]))

    with Neutron() as neutron, worker_on(stack, neutron, password=None) as worker:
        assert stack.caller().ranking() == ["a"]
        with pytest.raises(exception.NoValidHost, match="The scheduler failed"):
            stack.caller().select(on_network(network_id=NETWORK))

    (failed,) = records(worker, event="decision", outcome="failed")
    assert "[neutron] password" in failed["why"]
    assert "requests that need these credentials will fail" in worker.log()
