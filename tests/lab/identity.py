"""A private Keystone."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import conf
from lab.wsgi import WebService, body_of

REGION = "RegionOne"


@dataclass(frozen=True)
class User:
    name: str
    password: str
    project: str


ADMIN = User("admin", "admin-secret", "admin")
#: What OpenStack's own services log in as: it has the roles `admin` and `service`.
SERVICE = User("nova", "nova-keystone-secret", "service")
#: What novasched logs in as: it has the role `service` alone.
WORKER = User("novasched", "novasched-keystone-secret", "service")


def write_config(folder: Path, database_url: str) -> Path:
    keys = folder / "keystone-keys"
    keys.mkdir(mode=0o700, parents=True)
    for number in "01":
        (keys / number).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    config: conf.Config = {
        "DEFAULT": {"use_stderr": True},
        "database": {"connection": database_url},
        "identity": {"password_hash_rounds": 4},
        # Without a cache, each worker's login costs Keystone half a second of processor time.
        "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        "token": {"expiration": 24 * 3600},
        "fernet_tokens": {"key_repository": keys},
        "fernet_receipts": {"key_repository": keys},
        "credential": {"key_repository": keys},
    }
    return conf.write(folder / "keystone.conf", config)


class Keystone(WebService):
    def __init__(self, folder: Path, database_url: str) -> None:
        write_config(folder, database_url)
        super().__init__("keystone", folder, {"OS_KEYSTONE_CONFIG_DIR": str(folder)})
        self.auth_url = f"{self.url}/v3"
        self._tokens: dict[User, tuple[str, Any]] = {}

    def auth_options(self, user: User) -> dict[str, Any]:
        """The options by which a section such as `[placement]` logs in with a password."""
        return {
            "auth_type": "password",
            "auth_url": self.auth_url,
            "username": user.name,
            "password": user.password,
            "project_name": user.project,
            "user_domain_name": "Default",
            "project_domain_name": "Default",
            "region_name": REGION,
        }

    def middleware_options(self) -> dict[str, Any]:
        """A service's `[keystone_authtoken]`."""
        return self.auth_options(SERVICE) | {"www_authenticate_uri": self.auth_url}

    def login(self, user: User) -> tuple[str, Any]:
        """A token and its description. Each user logs in once."""
        if user not in self._tokens:
            domain = {"id": "default"}
            secret = {"user": {"name": user.name, "password": user.password, "domain": domain}}
            auth = {
                "identity": {"methods": ["password"], "password": secret},
                "scope": {"project": {"name": user.project, "domain": domain}},
            }
            response = self.request("POST", "/v3/auth/tokens", {"auth": auth}, {})
            self._tokens[user] = response.headers["X-Subject-Token"], response.json()["token"]
        return self._tokens[user]

    def token(self, user: User = ADMIN) -> str:
        return self.login(user)[0]

    def call(self, method: str, path: str, body: object = None, user: User = ADMIN) -> Any:
        return body_of(self.request(method, f"/v3{path}", body, {"X-Auth-Token": self.token(user)}))

    def create(self, kind: str, **fields: object) -> str:
        """Create a project, user, service and so on, and return its id."""
        return str(self.call("POST", f"/{kind}s", {kind: fields})[kind]["id"])

    def add_user(self, user: User, *roles: str) -> None:
        projects = self.call("GET", f"/projects?name={user.project}")["projects"]
        project = projects[0]["id"] if projects else self.create("project", name=user.project)
        user_id = self.create("user", name=user.name, password=user.password)
        for role in self.call("GET", "/roles")["roles"]:
            if role["name"] in roles:
                self.call("PUT", f"/projects/{project}/users/{user_id}/roles/{role['id']}")

    def add_endpoint(self, service_type: str, url: str) -> None:
        service = self.create("service", type=service_type, name=service_type)
        self.create("endpoint", service_id=service, interface="internal", url=url, region=REGION)

    def application_credential(self, user: User, name: str) -> dict[str, Any]:
        """A new one, with its `id` and `secret`."""
        path = f"/users/{self.login(user)[1]['user']['id']}/application_credentials"
        created = self.call("POST", path, {"application_credential": {"name": name}}, user)
        return dict(created["application_credential"])
