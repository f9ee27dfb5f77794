"""What stands between the workers and a real service, and misbehaves on demand."""

import contextlib
import http.client
import json
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from lab.process import LOOPBACK, PATIENCE, LabError
from messaging.relay import Relay

_HOP_HEADERS = {"connection", "content-length", "transfer-encoding"}
_NO_PROVIDER = "00000000-0000-0000-0000-000000000000"


class Line:
    """A TCP port that leads to `target`."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._relay = Relay(target).__enter__()
        self._is_up = True
        self.port = self._relay.port

    def down(self) -> None:
        """Break every connection, and refuse new ones."""
        self._is_up = False
        self._relay.__exit__()

    def hang(self) -> None:
        """Accept connections, and pass nothing on until healed."""
        self._relay.flowing.clear()

    def slow(self, seconds: float) -> None:
        self._relay.delay = seconds

    def cut_silently(self) -> None:
        self._relay.silence()

    def heal(self) -> None:
        if not self._is_up:
            self._relay = Relay(self._target, port=self.port).__enter__()
            self._is_up = True
        self._relay.delay = 0
        self._relay.flowing.set()

    def close(self) -> None:
        self.down()


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass
class Request:
    worker: str
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    target: int

    @property
    def token(self) -> str:
        return self.headers.get("x-auth-token", "")

    def allocations(self) -> dict[str, Any]:
        """By consumer and provider, what it writes to Placement."""
        if self.method == "GET" or not self.path.startswith("/allocations"):
            return {}
        body = json.loads(self.body)
        writes = body if self.method == "POST" else {self.path.rsplit("/", 1)[1]: body}
        return {consumer: write["allocations"] for consumer, write in writes.items()}

    def forward(self) -> Response:
        """Let the real service carry it out."""
        connection = http.client.HTTPConnection(LOOPBACK, self.target, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(self.method, self.path, self.body or None, self.headers)
            answer = connection.getresponse()
            kept = {k: v for k, v in answer.getheaders() if k.lower() not in _HOP_HEADERS}
            return Response(answer.status, kept, answer.read())


#: Deals with a request. `None` drops the connection without an answer.
Effect = Callable[[Request], Response | None]


def makes_consumer(request: Request) -> bool:
    """A worker does that with a claim on a provider that does not exist."""
    return any(_NO_PROVIDER in held for held in request.allocations().values())


def is_claim(request: Request) -> bool:
    return any(request.allocations().values()) and not makes_consumer(request)


def drop(_: Request) -> None:
    return None


def page(status: int) -> Effect:
    """A load balancer's own answer."""
    return lambda _: Response(status, {"Content-Type": "text/html"}, b"<html>Sorry</html>")


def after_effect(effect: Effect) -> Effect:
    """The service carries the request out, and its answer is replaced."""

    def both(request: Request) -> Response | None:
        request.forward()
        return effect(request)

    return both


def preceded_by(action: Callable[[Request], object]) -> Effect:
    def both(request: Request) -> Response:
        action(request)
        return request.forward()

    return both


@dataclass
class Rule:
    effect: Effect
    when: Callable[[Request], bool]
    times: float
    struck: list[Request] = field(default_factory=list)


class WebProxy(Line):
    """A line that also understands HTTP. Each worker has a URL of its own on it."""

    def __init__(self, target: int) -> None:
        #: By consumer, the workers that have tried to write its allocations.
        self.writers: dict[str, set[str]] = {}
        #: By worker, the token that it last sent.
        self.tokens: dict[str, str] = {}
        self._rules: list[Rule] = []
        self._lock = threading.Lock()
        self._server = _Server(target, self._handle)
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()
        super().__init__(self._server.server_port)

    def url(self, worker: str) -> str:
        return f"http://{LOOPBACK}:{self.port}/{worker}"

    def inject(
        self,
        effect: Effect,
        when: Callable[[Request], bool] = lambda _: True,
        times: float = math.inf,
    ) -> Rule:
        """Of the rules that match a request, the oldest deals with it."""
        rule = Rule(effect, when, times)
        with self._lock:
            self._rules.append(rule)
        return rule

    def gather_claims(self, count: int, *, one_by_one: bool = False) -> Rule:
        """Hold claims until those of `count` instances have come, so that none saw another."""
        all_came = threading.Event()
        came: list[str] = []
        turn = threading.Lock() if one_by_one else contextlib.nullcontext()

        def hold(request: Request) -> Response:
            came.extend(request.allocations())
            if len(came) >= count:
                all_came.set()
            if not all_came.wait(PATIENCE):
                raise LabError(f"only {len(came)} of {count} claims came")
            with turn:
                return request.forward()

        return self.inject(hold, lambda it: is_claim(it) and not all_came.is_set())

    def heal(self) -> None:
        with self._lock:
            self._rules.clear()
        super().heal()

    def close(self) -> None:
        super().close()
        self._server.shutdown()
        self._server.server_close()

    def _handle(self, request: Request) -> Response | None:
        with self._lock:
            self.tokens[request.worker] = request.token
            for consumer in request.allocations():
                self.writers[consumer] = self.writers.get(consumer, set()) | {request.worker}
            live = (rule for rule in self._rules if len(rule.struck) < rule.times)
            if rule := next((rule for rule in live if rule.when(request)), None):
                rule.struck.append(request)
        return rule.effect(request) if rule else request.forward()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    # Closing waits for the writes under way, which must not land in the next test's cloud.
    daemon_threads = False

    def __init__(self, target: int, effect: Effect) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.target = target
        self.effect = effect


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Either end may be killed at any moment.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def do_GET(self) -> None:
        _, worker, path = self.path.split("/", 2)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(worker, self.command, f"/{path}", headers, body, self.server.target)
        response = self.server.effect(request) if len(body) == length else None
        if response is None:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        for name, value in (response.headers | {"Content-Length": str(len(response.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def do_PUT(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        self.do_GET()
