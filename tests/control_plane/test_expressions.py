"""The manual's rules on Nova's rows and Placement's traits, in both modes."""

import configparser

import pytest
from nova import objects

from lab.caller import cell_mapping, flavor, new_uuid, request_spec
from lab.cloud import Cloud, Guest, Host
from lab.stack import MODES
from standalone.test_expressions import example


@pytest.mark.parametrize("mode", MODES)
def test_rules_see_traits_usage_and_the_host_that_a_resize_is_on(stack, mode):
    resized = new_uuid()
    avx = Host("avx", guests=[Guest(new_uuid(), memory_mb=32768)])
    avx.provider.traits.add("HW_CPU_X86_AVX512F")
    busy = Host("busy", guests=[Guest(new_uuid(), memory_mb=16384)])
    quiet = Host("quiet", guests=[Guest(resized, memory_mb=1024)])
    stack.seed(Cloud([avx, busy, quiet]))
    rules = configparser.ConfigParser(interpolation=None)
    rules.read_string(
        example("Rules as expressions") + example("Stay on the same host for a resize")
    )

    with stack.novasched(mode, {name: dict(rules[name]) for name in rules.sections()}):
        ranking = stack.caller().ranking
        assert ranking(request_spec(flavor(vcpus=2))) == ["busy", "quiet"]
        assert ranking(request_spec(flavor(vcpus=8))) == ["avx", "busy", "quiet"]
        in_its_cell = objects.Destination(cell=cell_mapping(1))
        resize = request_spec(flavor(vcpus=8), instance=resized, requested_destination=in_its_cell)
        assert ranking(resize) == ["quiet", "avx", "busy"]


def test_a_worker_whose_rule_reads_traits_takes_no_request_until_its_mirror_is_filled(stack):
    hosts = [Host(f"host{number}") for number in range(40)]
    hosts[-1].provider.traits.add("CUSTOM_WANTED")
    stack.seed(Cloud(hosts))
    rule = {"novasched_filter_wanted": {"expression": '"CUSTOM_WANTED" in host.traits'}}
    worker = stack.novasched("ask", rule)
    worker.fills_mirror = False

    with worker:
        assert stack.caller().ranking() == ["host39"]
        assert "waits for the mirror to fill" in worker.log()
