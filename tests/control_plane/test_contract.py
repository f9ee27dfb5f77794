"""The backends' contract, `tests/driver/contract.rs`, on real Nova and Placement."""

import subprocess
from uuid import UUID

import pytest

from lab.cloud import Cloud, Group, Host
from lab.driver import driver_binary
from lab.stack import MODES

GROUP, MEMBER = str(UUID(int=0x6000)), str(UUID(int=0x6001))


@pytest.mark.parametrize("mode", MODES)
def test_openstack_keeps_the_contract(stack, mode):
    hosts = [Host(f"h{number}", cell=1 + number % 2, vcpus=4, cpu_ratio=1.0) for number in range(3)]
    stack.seed(Cloud(hosts, groups=[Group("on-record", "soft-affinity", [MEMBER])]))
    stack.database.query("UPDATE nova_api.instance_groups SET uuid = %s", GROUP)
    _, config = stack.write_config(mode, stack.novasched_config(mode))

    command = [driver_binary(), "contract", config]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == f"{mode}\n"
        assert run.stdout.readline() == "remove h2\n"
        stack.database.query("UPDATE nova_cell1.compute_nodes SET deleted = id WHERE host = 'h2'")
        run.communicate("removed\n")

    assert run.returncode == 0
    # Only the source of the evacuation is left.
    assert stack.allocations() == {str(UUID(int=50)): {hosts[0].uuid: {"VCPU": 1}}}
