"""The routes, as a Starlette application."""

import asyncio
import contextlib
import dataclasses
import json
import logging
from collections.abc import AsyncIterator
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tfrl.errors import StorageError, UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.payloads import parse_prediction, parse_rewards, prediction_reply
from tfrl.server.servable import Servable
from tfrl.server.watcher import Watcher

_logger = logging.getLogger("tfrl")
_AVAILABLE = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Service:
    """One model's routes.

    Requests run one at a time on the event loop: a decision takes less time than handing it to a
    thread would. Loading a version and syncing the log run beside them.
    """

    name: str
    watcher: Watcher
    log: DecisionWriter | None
    max_body_bytes: int
    max_batch: int
    poll_seconds: float

    def app(self) -> Starlette:
        routes = [Route("/v1/models/{name}:reward", self._reward, methods=["POST"])]
        for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}:predict", self._predict, methods=["POST"]),
                Route(f"{model}/metadata", self._metadata),
                Route(f"{model}/manifest", self._manifest),
                Route(model, self._status),
            ]
        failures = (UsageError, StorageError, HTTPException, ClientDisconnect, Exception)
        handlers: Any = dict.fromkeys(failures, _error_reply)
        return Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)

    async def _predict(self, request: Request) -> Response:
        servable = self._servable(request)
        asked = parse_prediction(await self._body(request), self.max_batch)
        outputs = servable.predict(asked.signature_name, asked.instances)
        return _json(prediction_reply(outputs, asked.is_columnar))

    async def _reward(self, request: Request) -> Response:
        self._servable(request)
        if self.log is None:
            raise HTTPException(404, "This server keeps no log. Start it with --log=FOLDER.")
        reports = parse_rewards(await self._body(request), self.max_batch)
        refused = self.log.write_rewards(reports)
        reply: dict[str, Any] = {"recorded": len(reports) - len(refused)}
        if refused:
            reply["refused"] = [{"index": index, "error": why} for index, why in refused.items()]
        return _json(reply) if reply["recorded"] else _json({"error": refused[0], **reply}, 400)

    async def _status(self, request: Request) -> Response:
        named = self._servable(request)
        servables = [named] if "version" in request.path_params else self.watcher.loaded
        statuses = [{"version": str(servable.version), **_AVAILABLE} for servable in servables]
        return _json({"model_version_status": statuses})

    async def _metadata(self, request: Request) -> Response:
        servable = self._servable(request)
        spec = {"name": self.name, "signature_name": "", "version": str(servable.version)}
        signatures = {"signature_def": servable.signature_definitions()}
        return _json({"model_spec": spec, "metadata": {"signature_def": signatures}})

    async def _manifest(self, request: Request) -> Response:
        if (manifest := self._servable(request).manifest) is None:
            raise HTTPException(404, "This export has no manifest.")
        return _json(manifest)

    def _servable(self, request: Request) -> Servable:
        name, version = request.path_params["name"], request.path_params.get("version")
        if name != self.name:
            raise HTTPException(404, f"There is no model {name[:100]!r}. This is {self.name!r}.")
        loaded = {str(servable.version): servable for servable in self.watcher.loaded}
        if version is not None and version not in loaded:
            raise HTTPException(404, f"The versions that are loaded are {', '.join(loaded)}.")
        return loaded[version or next(iter(loaded))]

    async def _body(self, request: Request) -> bytes:
        """Stops reading at the limit, whether or not the length was announced."""
        announced, body = int(request.headers.get("content-length", 0)), bytearray()
        if announced <= self.max_body_bytes:
            async for chunk in request.stream():
                body += chunk
                if len(body) > self.max_body_bytes:
                    break
        if max(announced, len(body)) > self.max_body_bytes:
            raise HTTPException(
                413, f"The body is over the limit of {self.max_body_bytes:,} bytes."
            )
        return bytes(body)

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        upkeep = asyncio.create_task(self._keep_up())
        yield
        upkeep.cancel()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(self.poll_seconds)
            for job in (*([self.log.sync] if self.log else []), self.watcher.refresh):
                try:
                    await asyncio.to_thread(job)
                except Exception:
                    _logger.exception("A background job failed, and will be tried again.")


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


async def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, UsageError | ClientDisconnect):
        return _json({"error": str(error)}, 400)
    if isinstance(error, StorageError):
        _logger.error("%s", error)
        return _json({"error": "The log could not be written. Send the request again."}, 503)
    return _json({"error": "The server failed. Its own output says why."}, 500)
