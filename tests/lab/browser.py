"""Real Chromium, driven through WebDriver. Standard library only."""

import base64
import json
import urllib.request
from pathlib import Path
from typing import Any, Self

from lab.process import LOOPBACK, PATIENCE, Process, free_port, port_is_open

_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
    "--window-size=1400,1040",
]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Browser(Process):
    def __init__(self, folder: Path) -> None:
        self._port = free_port()
        self._session = ""
        super().__init__("chromedriver", ["chromedriver", f"--port={self._port}"], folder)

    def is_ready(self) -> bool:
        return port_is_open(self._port)

    def start(self) -> Self:
        super().start()
        wanted = {
            "goog:chromeOptions": {"args": [*_FLAGS, f"--user-data-dir={self.folder / 'profile'}"]},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }
        session = self._call("", {"capabilities": {"alwaysMatch": wanted}})
        self._session = f"/{session['sessionId']}"
        return self

    def open(self, url: str) -> None:
        self._call("/url", {"url": url})

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def wait_for_text(self, selector: str, text: str) -> str:
        """Wait until an element shows `text`, and return all that it shows."""

        def shown() -> str | None:
            whole = str(self.evaluate("document.querySelector(arguments[0]).innerText", selector))
            return whole if text in whole else None

        return self.wait_for(shown, f"{text!r} in {selector}")

    def click(self, selector: str) -> None:
        self._call(f"/element/{self._find(selector)}/click", {})

    def type(self, selector: str, text: str) -> None:
        field = self._find(selector)
        self._call(f"/element/{field}/clear", {})
        self._call(f"/element/{field}/value", {"text": text})

    def errors(self) -> list[str]:
        """What the console has complained of since the last call."""
        return [entry["message"] for entry in self._call("/se/log", {"type": "browser"})]

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self._call("/screenshot")))

    def _find(self, selector: str) -> str:
        (reference,) = self._call("/element", {"using": "css selector", "value": selector}).values()
        return str(reference)

    def _call(self, path: str, body: object = None) -> Any:
        url = f"http://{LOOPBACK}:{self._port}/session{self._session}{path}"
        data = None if body is None else json.dumps(body).encode()
        with _DIRECT.open(url, data, timeout=PATIENCE) as response:
            return json.load(response)["value"]
