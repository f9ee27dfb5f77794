"""Just enough of Glance and Neutron for Nova. Standard library only."""

import json
import uuid
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from lab.webserver import Page, WebServer

Record = dict[str, Any]
Answer = tuple[int, object]


class _StandIn(WebServer):
    """Speaks JSON."""

    def answer(self, method: str, path: list[str], query: dict[str, str], body: Any) -> Answer:
        raise NotImplementedError

    def serve(self, request: BaseHTTPRequestHandler, sent: bytes) -> Page:
        url = urlsplit(request.path)
        is_json = "json" in request.headers.get("Content-Type", "")
        body = json.loads(sent) if is_json and sent else None
        path = [part.removesuffix(".json") for part in url.path.split("/") if part]
        status, result = self.answer(request.command, path, dict(parse_qsl(url.query)), body)
        if result is None:
            return status, {}, b""
        return status, {"Content-Type": "application/json"}, json.dumps(result).encode()

    def _versions(self, number: str, path: str) -> Answer:
        link = {"rel": "self", "href": f"{self.url}/{path}/"}
        return 200, {"versions": [{"id": number, "status": "CURRENT", "links": [link]}]}


class Glance(_StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.images: dict[str, Record] = {}

    def add_image(self, **fields: object) -> str:
        """Image properties go among the `fields`."""
        image_id = str(uuid.uuid4())
        self.images[image_id] = {
            **dict.fromkeys(("created_at", "updated_at"), "2024-01-01T00:00:00Z"),
            "id": image_id,
            "name": "image",
            "visibility": "public",
            "disk_format": "qcow2",
            "container_format": "bare",
            "size": 1024,
            "min_ram": 0,
            "min_disk": 0,
            **fields,
            "status": "active",
        }
        return image_id

    def answer(self, method: str, path: list[str], query: dict[str, str], body: Any) -> Answer:
        match method, path:
            case "GET", [] | ["versions"]:
                return self._versions("v2.9", "v2")
            case "GET", ["v2", "schemas", "image"]:
                own = "id name status visibility disk_format container_format size min_ram"
                own += " min_disk created_at updated_at owner checksum"
                return 200, {"name": "image", "properties": {name: {} for name in own.split()}}
            case "POST", ["v2", "images"]:
                return 201, self.images[self.add_image(**body)]
            case "GET" | "PATCH", ["v2", "images", image_id] if image_id in self.images:
                return 200, self.images[image_id]
            case "DELETE", ["v2", "images", image_id] if self.images.pop(image_id, None):
                return 204, None
        return 404, {"message": "no such image"}


class Neutron(_StandIn):
    """Serves `records["ports"]`, `["subnets"]` and `["networks"]`, and lets a port be updated."""

    def __init__(self) -> None:
        super().__init__()
        self.records: dict[str, list[Record]] = {
            "extensions": [{"id": "segment", "alias": "segment", "name": "Segment"}]
        }
        #: Neutron's `pagination_max_limit`.
        self.page_size: int | None = None

    def add_network(self) -> str:
        fields = {"name": "network", "tenant_id": "", "shared": True, "subnets": []}
        return self._add("networks", fields | {"port_security_enabled": False})

    def add_port(self, network: str, project: str) -> str:
        """A port without an address, which a server can be booted with."""
        fields = {"network_id": network, "tenant_id": project, "mac_address": "fa:16:3e:00:00:01"}
        state = {"admin_state_up": True, "status": "ACTIVE", "binding:vif_type": "ovs"}
        return self._add("ports", fields | state | {"ip_allocation": "none", "fixed_ips": []})

    def _add(self, kind: str, fields: Record) -> str:
        record_id = str(uuid.uuid4())
        self.records.setdefault(kind, []).append({"id": record_id} | fields)
        return record_id

    def answer(self, method: str, path: list[str], query: dict[str, str], body: Any) -> Answer:
        match method, path:
            case "GET", []:
                return self._versions("v2.0", "v2.0")
            case "GET", ["v2.0", kind]:
                return 200, self._list(kind, query)
            case "GET" | "PUT", ["v2.0", kind, record_id]:
                singular = kind.removesuffix("s")
                for record in self.records.get(kind, []):
                    if record["id"] == record_id:
                        record.update(body[singular] if body else {})
                        return 200, {singular: record}
                message = f"{singular.title()} {record_id} could not be found."
                error = {"type": f"{singular.title()}NotFound", "message": message, "detail": ""}
                return 404, {"NeutronError": error}
        return 405, {"NeutronError": {"type": "NotAllowed", "message": method, "detail": ""}}

    def _list(self, kind: str, query: dict[str, str]) -> Record:
        wanted = {key: it for key, it in query.items() if key not in ("fields", "limit", "marker")}
        found = [r for r in self.records.get(kind, []) if wanted.items() <= r.items()]
        if "marker" in query:
            del found[: [record["id"] for record in found].index(query["marker"]) + 1]
        name, page = kind.replace("-", "_"), found[: self.page_size]
        if len(page) != self.page_size:
            return {name: page}
        # Behind a proxy, Neutron's links name an address that its clients cannot use.
        following = urlencode(query | {"limit": len(page), "marker": page[-1]["id"]})
        link = {"rel": "next", "href": f"http://neutron.invalid/v2.0/{kind}?{following}"}
        return {name: page, f"{name}_links": [link]}
