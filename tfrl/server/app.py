"""The routes, as an ASGI application. A web framework would take longer than the policy does."""

import asyncio
import functools
import hmac
import json
import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import prometheus_client

from tfrl.errors import StorageError, UsageError
from tfrl.logs.decision_files import as_json
from tfrl.server.batching import Batcher
from tfrl.server.payloads import parse_prediction, parse_rewards, prediction_reply
from tfrl.server.servable import Servable
from tfrl.server.traffic import Traffic

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_logger = logging.getLogger("tfrl")
_AVAILABLE = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
_MODEL_PATH = re.compile(
    r"/v1/models/([^/]+?)(?:/versions/([^/]+?))?(:predict|:reward|/metadata|/manifest|/trial|)/?"
)
_HEALTH, _METRICS = "/health", "/metrics"
_JSON = (b"content-type", b"application/json")


class _Reply(NamedTuple):
    body: bytes
    status: int = 200
    headers: tuple[tuple[bytes, bytes], ...] = (_JSON,)


class _RefusalError(Exception):
    def __init__(self, status: int, message: str, *headers: tuple[bytes, bytes]) -> None:
        self.reply = _Reply(as_json({"error": message}), status, (_JSON, *headers))


class Service:
    """One model's routes.

    Requests run one at a time on the event loop: a decision takes less time than handing it to a
    thread would. Loading a version and syncing the log run beside them.

    Args:
        token: What every request must bear, except those for the server's health.
    """

    def __init__(
        self,
        traffic: Traffic,
        *,
        name: str,
        token: str | None,
        max_body_bytes: int,
        max_batch: int,
        poll_seconds: float,
    ) -> None:
        self._traffic, self._metrics, self._name = traffic, traffic.metrics, name
        self._token = token and token.encode()
        self._max_body_bytes, self._max_batch = max_body_bytes, max_batch
        self._poll_seconds, self._batcher = poll_seconds, Batcher(traffic)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        started, route = time.perf_counter(), ""
        try:
            route, name, version = _route(scope["path"])
            headers = dict(scope["headers"])
            if self._token and route != _HEALTH:
                _require_token(headers.get(b"authorization", b""), self._token)
            if route.startswith(":"):
                _require_method(scope["method"], "POST")
                self._servable(name, version)
                body = await self._body(int(headers.get(b"content-length", 0)), receive)
                if route == ":reward":
                    reply = self._reward(body)
                else:
                    reply = await self._predict(body, version, scope.get("client"))
            else:
                _require_method(scope["method"], "GET", "HEAD")
                reply = self._describe(route, name, version)
        except Exception as error:
            reply = _failure(error)
        length = (b"content-length", b"%d" % len(reply.body))
        await send(
            {
                "type": "http.response.start",
                "status": reply.status,
                "headers": (*reply.headers, length),
            }
        )
        await send({"type": "http.response.body", "body": reply.body})
        if reply.status != 200:
            self._metrics.errors.labels(reply.status).inc()
        elif route.startswith(":"):
            self._metrics.latency[route[1:]].observe(time.perf_counter() - started)

    async def _predict(self, body: bytes, version: str | None, client: Any) -> _Reply:
        signature_name, instances, is_columnar = parse_prediction(body, self._max_batch)
        if version is None and self._batcher.should_join(client, instances):
            outputs = await self._batcher.predict(signature_name, instances)
        else:
            named = None if version is None else self._servable(self._name, version)
            outputs = self._traffic.predict(signature_name, instances, named)
        return _Reply(as_json(prediction_reply(outputs, is_columnar)))

    def _reward(self, body: bytes) -> _Reply:
        if self._traffic.log is None:
            raise _RefusalError(404, "This server keeps no log. Start it with --log=FOLDER.")
        reports = parse_rewards(body, self._max_batch)
        refused = self._traffic.report(reports)
        reply: dict[str, Any] = {"recorded": len(reports) - len(refused)}
        if refused:
            reply["refused"] = [{"index": index, "error": why} for index, why in refused.items()]
        if not reply["recorded"]:
            return _Reply(as_json({"error": refused[0], **reply}), 400)
        return _Reply(as_json(reply))

    def _describe(self, route: str, name: str, version: str | None) -> _Reply:
        if route == _HEALTH:
            return _Reply(as_json(self._traffic.health()))
        if route == _METRICS:
            kind = (b"content-type", prometheus_client.CONTENT_TYPE_PLAIN_0_0_4.encode())
            return _Reply(prometheus_client.generate_latest(self._metrics.registry), 200, (kind,))
        servable = self._servable(name, version)
        if route == "/metadata":
            spec = {"name": name, "signature_name": "", "version": str(servable.version)}
            signatures = {"signature_def": servable.signature_definitions()}
            return _Reply(as_json({"model_spec": spec, "metadata": {"signature_def": signatures}}))
        if route == "/manifest":
            if servable.manifest is None:
                raise _RefusalError(404, "This export has no manifest.")
            return _Reply(json.dumps(servable.manifest).encode())
        if route == "/trial":
            if self._traffic.trials is None:
                raise _RefusalError(404, "This server runs no trials. Start it with --trial_share.")
            return _Reply(as_json(self._traffic.trials.summary()))
        servables = self._traffic.loaded if version is None else [servable]
        statuses = [{"version": str(own.version), **_AVAILABLE} for own in servables]
        return _Reply(as_json({"model_version_status": statuses}))

    def _servable(self, name: str, version: str | None) -> Servable:
        if name != self._name:
            raise _RefusalError(404, f"There is no model {name[:100]!r}. This is {self._name!r}.")
        loaded = self._traffic.loaded
        for servable in loaded:
            if version is None or version == str(servable.version):
                return servable
        numbers = ", ".join(str(servable.version) for servable in loaded)
        raise _RefusalError(404, f"The versions that are loaded are {numbers}.")

    async def _body(self, announced: int, receive: Receive) -> bytes:
        """Stops reading at the limit, whether or not the length was announced."""
        chunks, size = [], 0
        while max(announced, size) <= self._max_body_bytes:
            message = await receive()
            if message["type"] != "http.request":
                raise UsageError("The client left before its request was whole.")
            chunks.append(message["body"])
            size += len(message["body"])
            if not message["more_body"] and size <= self._max_body_bytes:
                return b"".join(chunks)
        raise _RefusalError(413, f"The body is over the limit of {self._max_body_bytes:,} bytes.")

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        upkeep = asyncio.create_task(self._keep_up())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        upkeep.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(self._poll_seconds)
            await self._traffic.keep_up()


@functools.lru_cache(64)
def _route(path: str) -> tuple[str, str, str | None]:
    """The route, the model's name, and the version if the path names one."""
    if path in (_HEALTH, _METRICS):
        return path, "", None
    if match := _MODEL_PATH.fullmatch(path):
        return match[3], match[1], match[2]
    raise _RefusalError(404, "There is no such route. Those of a model begin with /v1/models/NAME.")


def _require_token(authorization: bytes, token: bytes) -> None:
    scheme, _, given = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), token):
        message = "Send the server's token in the header Authorization: Bearer TOKEN."
        raise _RefusalError(401, message, (b"www-authenticate", b"Bearer"))


def _require_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        header = (b"allow", ", ".join(allowed).encode())
        raise _RefusalError(405, f"This route takes {allowed[0]}.", header)


def _failure(error: Exception) -> _Reply:
    if isinstance(error, _RefusalError):
        return error.reply
    if isinstance(error, UsageError):
        status, message = 400, str(error)
    elif isinstance(error, StorageError):
        _logger.error("%s", error)
        status, message = 503, "The log could not be written. Send the request again."
    else:
        _logger.error("A request failed.", exc_info=error)
        status, message = 500, "The server failed. Its own output says why."
    return _Reply(as_json({"error": message}), status)
