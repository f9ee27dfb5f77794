#!/usr/bin/env python3
"""Places an instance as nova-conductor would, then frees it as nova-compute would.

Needs `pip install oslo.messaging`, and no Nova.

Usage: oslo_client.py [rabbit://guest:guest@127.0.0.1:5672/]
"""

import sys
import uuid
from typing import Any

import oslo_messaging
from oslo_config import cfg


def nova_object(kind: str, version: str, **fields: Any) -> dict[str, Any]:
    return {
        "nova_object.namespace": "nova",
        "nova_object.name": kind,
        "nova_object.version": version,
        "nova_object.data": fields,
    }


def main() -> None:
    url = sys.argv[1] if len(sys.argv) > 1 else "rabbit://guest:guest@127.0.0.1:5672/"
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, url)
    target = oslo_messaging.Target(exchange="nova", topic="scheduler", version="4.5")
    scheduler = oslo_messaging.get_rpc_client(transport, target, timeout=30, retry=0)
    context = {"project_id": "demo", "user_id": "demo"}

    instance = str(uuid.uuid4())
    sizes = {"vcpus": 2, "memory_mb": 4096, "root_gb": 20, "ephemeral_gb": 0, "swap": 0}
    flavor = nova_object("Flavor", "1.2", name="example", extra_specs={}, **sizes)
    spec = nova_object(
        "RequestSpec", "1.14", instance_uuid=instance, num_instances=1, flavor=flavor, **context
    )
    try:
        hosts_of_each = scheduler.call(
            context,
            "select_destinations",
            spec_obj=spec,
            instance_uuids=[instance],
            return_objects=True,
            return_alternates=True,
        )
    except oslo_messaging.RemoteError as error:
        sys.exit(f"{error.exc_type}: {error.value}")
    host, *alternates = (found["nova_object.data"]["service_host"] for found in hosts_of_each[0])
    print(f"{instance} is on {host}; the alternates were {', '.join(alternates) or 'none'}")

    every_worker = scheduler.prepare(fanout=True, version="4.2")
    every_worker.cast(context, "delete_instance_info", host_name=host, instance_uuid=instance)
    print("released 1")
    transport.cleanup()


if __name__ == "__main__":
    main()
