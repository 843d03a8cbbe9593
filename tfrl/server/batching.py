"""Joins the requests that several connections have ready, so that the policy runs once for all."""

import asyncio
import collections
from typing import Any

from tfrl.errors import UsageError
from tfrl.models.inputs import Arrays
from tfrl.server.instances import copied
from tfrl.server.traffic import Traffic

# A request with more instances gains little from company.
_MAX_JOINED = 16
_Request = tuple[list[Any], "asyncio.Future[Arrays]"]


class Batcher:
    """No request waits for another that has not arrived: a batch is one turn of the event loop."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._last_client = traffic, None
        # By the signature and the first instance's fields, which decide how all are read.
        self._waiting: dict[tuple[str, ...], list[_Request]] = collections.defaultdict(list)

    def should_join(self, client: Any, instances: list[Any]) -> bool:
        """Not while one connection has the server to itself, which would only lose time."""
        is_shared, self._last_client = client != self._last_client, client
        return is_shared and len(instances) <= _MAX_JOINED and self._traffic.has_separate_rows

    def predict(self, signature_name: str, instances: list[Any]) -> "asyncio.Future[Arrays]":
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_all)
        answer, fields = loop.create_future(), instances[0] if type(instances[0]) is dict else ()
        self._waiting[signature_name, *fields].append((instances, answer))
        return answer

    def _answer_all(self) -> None:
        while self._waiting:
            (signature_name, *_), requests = self._waiting.popitem()
            self._answer(signature_name, [x for x in requests if not x[1].cancelled()])

    def _answer(self, signature_name: str, requests: list[_Request]) -> None:
        joined = copied(instance for instances, _ in requests for instance in instances)
        try:
            outputs = self._traffic.predict(signature_name, joined, None) if joined else {}
        except Exception as error:
            if isinstance(error, UsageError) and len(requests) > 1:
                # Nothing was logged. Alone, only the request at fault fails, and by its own rows.
                for request in requests:
                    self._answer(signature_name, [request])
            else:
                for _, answer in requests:
                    answer.set_exception(error)
            return
        end = 0
        for instances, answer in requests:
            rows = slice(end, end := end + len(instances))
            answer.set_result({name: array[rows] for name, array in outputs.items()})
