"""A private Placement."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab import conf
from lab.identity import Keystone
from lab.wsgi import WebService, body_of


class Placement(WebService):
    """Without `keystone` it runs in no-auth mode, where the token `admin` may do anything."""

    def __init__(
        self, folder: Path, database_url: str, keystone: Keystone | None, workers: int = 1
    ) -> None:
        self._keystone = keystone
        config: conf.Config = {
            "DEFAULT": {"use_stderr": True},
            "api": {"auth_strategy": "keystone" if keystone else "noauth2"},
            "placement_database": {"connection": database_url},
            "keystone_authtoken": keystone.middleware_options() if keystone else {},
        }
        conf.write(folder / "placement.conf", config)
        super().__init__("placement", folder, {"OS_PLACEMENT_CONFIG_DIR": str(folder)}, workers)

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """Placement can refuse one of two simultaneous writes to a provider. Meanwhile it won't."""
        usual = self.argv
        self.argv = [*usual, "--worker-class", "gthread", "--threads", "1"]
        self.restart()
        try:
            yield
        finally:
            self.argv = usual
            self.restart()

    def headers(self, version: str = "1.36") -> dict[str, str]:
        return {
            "X-Auth-Token": self._keystone.token() if self._keystone else "admin",
            "OpenStack-API-Version": f"placement {version}",
        }

    def call(self, method: str, path: str, body: object = None, version: str = "1.36") -> Any:
        return body_of(self.request(method, path, body, self.headers(version)))

    def allocations(self, consumer: str) -> dict[str, dict[str, int]]:
        """What a consumer holds: amounts by resource class, by provider UUID."""
        held = self.call("GET", f"/allocations/{consumer}")["allocations"]
        return {provider: entry["resources"] for provider, entry in held.items()}

    def release(self, consumer: str) -> None:
        self.call("DELETE", f"/allocations/{consumer}")
