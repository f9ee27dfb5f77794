"""Nova's scheduler manager on SQLite, run as far as its query and again from its choice of hosts.

Placement's own parser says whether a query is well-formed. Only Neutron's answers are made up.
"""

import contextlib
import json
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import parse_qsl

import microversion_parse
import nova.conf
import oslo_messaging
import sqlalchemy
import webob
from nova import config, context, objects, version
from nova.db.api import models as api_models
from nova.db.main import models as main_models
from nova.network import neutron
from nova.scheduler import host_manager, manager, utils
from nova.scheduler.client import report
from oslo_messaging.notify import _impl_test as sent
from placement import lib, microversion, util
from placement.schemas import allocation_candidate, common

from parity.translation import generate

CONF = nova.conf.CONF
RELEASE = int(version.version_string().split(".")[0])
HOST = "controller"
Pairs = list[tuple[str, str]]


def well_formed(query: str) -> bool:
    request = webob.Request.blank(f"/?{query}")
    wanted = microversion_parse.Version(1, 36)
    wanted.min_version = wanted.max_version = wanted
    request.environ[microversion.MICROVERSION_ENVIRON] = wanted
    try:
        util.validate_query_params(request, allocation_candidate.GET_SCHEMA_1_36)
        params = lib.RequestWideParams.from_request(request)
        groups = lib.RequestGroup.dict_from_request(request, params).values()
    except webob.exc.HTTPBadRequest:
        return False
    # The handler goes on to check these, the second by looking the names up.
    if not params.group_policy and sum(group.use_same_provider for group in groups) > 1:
        return False
    names = [
        it for g in groups for it in set(g.resources).union(g.forbidden_traits, *g.required_traits)
    ]
    return all(re.match(common.RC_PATTERN, name) for name in names)


def host_state(choice: dict[str, Any]) -> Any:
    node = choice["node"]
    state = host_manager.HostState(node["host"], node["name"], node["cell"])
    state.uuid = node["uuid"]
    if limits := choice["numa_limits"]:
        fields = {name: value for name, value in limits.items() if value}
        if "network_metadata" in fields:
            physnets = set(fields["network_metadata"]["physnets"])
            fields["network_metadata"] = objects.NetworkMetadata(physnets=physnets, tunneled=True)
        state.limits["numa_topology"] = objects.NUMATopologyLimits(**fields)
    return state


def selection(choice: dict[str, Any]) -> Any:
    allocation = choice["allocation"]
    return objects.Selection.from_host_state(host_state(choice), allocation, allocation and "1.36")


def show_port(_api: object, _context: object, port: str) -> dict[str, Any]:
    vnic_type = "remote-managed" if port == generate.REMOTE_PORT else "normal"
    fields = {"binding:vnic_type": vnic_type, "fixed_ips": [], "network_id": generate.PLAIN_NETWORK}
    return {"port": fields}


def segment_aggregates(_context: object, _api: object, _client: object, network: str) -> list[str]:
    return [generate.SEGMENT_AGGREGATE] if network == generate.ROUTED_NETWORK else []


def database(path: Path, models: Any) -> Any:
    engine = sqlalchemy.create_engine(f"sqlite:///{path}")
    sqlalchemy.event.listen(engine, "connect", lambda it, _: it.execute("PRAGMA synchronous=OFF"))
    models.BASE.metadata.create_all(engine)
    return engine


class Reference:
    def __init__(self, folder: Path) -> None:
        api = database(folder / "api.db", api_models)
        self._cells = [database(folder / f"{cell}.db", main_models) for cell, _ in generate.CELLS]
        (folder / "nova.conf").write_text(
            f"[DEFAULT]\nhost = {HOST}\ntransport_url = fake:/\n"
            f"[api_database]\nconnection = {api.url}\nsqlite_synchronous = false\n"
            f"[database]\nconnection = {self._cells[0].url}\nsqlite_synchronous = false\n"
            "[filter_scheduler]\ntrack_instance_changes = false\n"
            "[notifications]\nnotification_format = both\n"
            "[oslo_messaging_notifications]\ndriver = test\n"
        )
        config.parse_args(["oracle", "--config-file", str(folder / "nova.conf")], [])
        self.context = context.RequestContext("user", "admin", is_admin=True)
        self._seed()
        self._queries: list[Pairs] = []
        mock.patch.object(report, "report_client_singleton", return_value=self).start()
        mock.patch.object(neutron.API, "show_port", show_port).start()
        mock.patch.object(utils, "get_aggregates_for_routed_network", segment_aggregates).start()
        self._manager = manager.SchedulerManager()

        with self._notifications() as created:
            service = objects.Service(
                self.context, host=HOST, binary="nova-scheduler", topic="scheduler", report_count=0
            )
            service.uuid = generate.uuid(90)
            service.create()
        [self.service_created] = created
        self.service = [HOST, service.uuid, service.version]

    def _seed(self) -> None:
        for (uuid, disabled), engine in zip(generate.CELLS, self._cells, strict=True):
            cell = objects.CellMapping(self.context, uuid=uuid, name="cell", disabled=disabled)
            cell.transport_url, cell.database_connection = "fake:/", str(engine.url)
            cell.create()
            nodes = [node for node in generate.NODES if node["cell"] == uuid]
            sizes = "vcpus memory_mb local_gb vcpus_used memory_mb_used local_gb_used"
            ratios = "cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio"
            row = dict.fromkeys(f"{sizes} {ratios} hypervisor_version".split(), 1)
            with engine.begin() as connection:
                for node in nodes:
                    names = {"host": node["host"], "hypervisor_hostname": node["name"]}
                    insert = sqlalchemy.insert(main_models.ComputeNode)
                    texts = {"uuid": node["uuid"], "hypervisor_type": "QEMU", "cpu_info": ""}
                    connection.execute(insert.values(**row, **names, **texts))
                connection.execute(
                    sqlalchemy.insert(main_models.Service).values(host="a", binary="nova-compute")
                )
            for host in {node["host"] for node in nodes}:
                objects.HostMapping(self.context, host=host, cell_mapping=cell).create()
        for uuid, metadata in generate.AGGREGATES:
            objects.Aggregate(self.context, uuid=uuid, name=uuid, metadata=metadata).create()

    def configure(self, options: list[str], oldest_compute: int) -> None:
        for name, section in generate.OPTIONS.items():
            if name in CONF[section]:
                CONF.set_override(name, name in options, section)
        for engine in self._cells:
            with engine.begin() as connection:
                update = sqlalchemy.update(main_models.Service)
                connection.execute(update.values(version=oldest_compute))

    def get_allocation_candidates(self, _context: object, resources: Any) -> tuple[Any, Any, str]:
        """Stands where Nova's Placement client does. A rejected query has no candidates."""
        query = resources.to_querystring()
        if not well_formed(query):
            return [], {}, "1.36"
        self._queries.append(parse_qsl(query, keep_blank_values=True))
        return [{"allocations": {}}], {}, "1.36"

    def select_destinations(self, args: Any, choices: list[list[dict[str, Any]]]) -> Any:
        """Takes arguments as they are on the wire. Raises what Nova raises."""
        self._queries = []
        args = objects.base.NovaObjectSerializer().deserialize_entity(self.context, args)
        chosen = [list(map(selection, hosts)) for hosts in choices]
        with (
            mock.patch.object(self._manager, "_schedule", return_value=chosen),
            self._notifications() as notifications,
        ):
            try:
                reply = self._manager.select_destinations(self.context, **args)
            except oslo_messaging.ExpectedException as wrapper:
                raise wrapper.exc_info[1] from None
        return types.SimpleNamespace(
            queries=self._queries, notifications=notifications, reply=reply
        )

    @staticmethod
    @contextlib.contextmanager
    def _notifications() -> Iterator[list[dict[str, Any]]]:
        sent.reset()
        caught: list[dict[str, Any]] = []
        yield caught
        for _context, message, _priority, _retry in sent.NOTIFICATIONS:
            fields = {key: message[key] for key in ("publisher_id", "event_type", "payload")}
            caught.append(json.loads(json.dumps(fields, default=list)))
