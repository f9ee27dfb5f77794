"""OpenStack's web services, each under a gunicorn of its own."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from lab.process import LOOPBACK, PATIENCE, LabError, Process, free_port


class WebService(Process):
    """Serves what the function called `name` in `lab.apps` returns."""

    def __init__(
        self,
        name: str,
        folder: Path,
        env: Mapping[str, str],
        workers: int = 1,
        threads: int = 4,
    ) -> None:
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        argv = [
            *(sys.executable, "-m", "gunicorn", f"lab.apps:{name}()"),
            *("--bind", f"{LOOPBACK}:{self.port}", "--no-control-socket"),
            *("--pythonpath", str(Path(__file__).parents[1])),
            *("--workers", str(workers), "--threads", str(threads)),
            *("--timeout", "0", "--graceful-timeout", "1"),
        ]
        super().__init__(name, argv, folder, env)

    def is_ready(self) -> bool:
        # The port opens before the application has loaded, so only an answer will do.
        try:
            return bool(requests.get(self.url, timeout=5).status_code < 500)
        except requests.RequestException:
            return False

    def request(self, method: str, path: str, body: object, headers: Mapping[str, str]) -> Any:
        """The response; a status of 400 or above raises `HttpError`."""
        response = requests.request(
            method, self.url + path, json=body, headers=headers, timeout=PATIENCE
        )
        if not response.ok:
            raise HttpError(f"{self.name}: {method} {path}", response.status_code, response.text)
        return response


class HttpError(LabError):
    def __init__(self, what: str, status: int, text: str) -> None:
        super().__init__(f"{what} gave {status}: {text}")
        self.status = status


def body_of(response: Any) -> Any:
    return response.json() if response.content else None
