"""Checks the body of the route that takes rewards."""

from typing import Any

from tfrl.errors import UsageError
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.payloads import parse_object, require_batch, require_known

_FLAGS = ("terminated", "truncated")
_MAX_REWARD = 1e38


def parse_rewards(body: bytes, log: DecisionWriter, max_batch: int) -> list[dict[str, Any]]:
    """The records in `{"rewards": [{"id": ..., "reward": ...}, ...]}`, or in one such record."""
    request = parse_object(body)
    if "rewards" not in request:
        return [_record(request, "", log)]
    require_known(request, ("rewards",), "field")
    require_batch("rewards", request["rewards"], max_batch)
    return [_record(x, f"rewards[{index}].", log) for index, x in enumerate(request["rewards"])]


def _record(given: Any, where: str, log: DecisionWriter) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise UsageError(f"{where[:-1]} must be an object with id and reward.")
    require_known(given, ("id", "reward", *_FLAGS), "field")
    decision, reward = given.get("id"), given.get("reward")
    if not isinstance(decision, str) or not log.holds(decision):
        raise UsageError(f"{where}id must be that of a decision in this log, got {decision!r:.60}.")
    if not isinstance(reward, int | float) or not abs(reward) < _MAX_REWARD:
        raise UsageError(f"{where}reward must be a finite number, got {reward!r:.60}.")
    flags = {name: given.get(name, False) for name in _FLAGS}
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise UsageError(f"{where}{name} must be true or false, got {flag!r:.60}.")
    return {"id": decision, "reward": float(reward), **flags}
