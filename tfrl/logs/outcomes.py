"""What a decision led to, from reports that may come late, twice, in parts, or never.

1. A report names one decision, and gives its reward, the end of its episode, or both.
2. The reward that was reported last holds, so a repeat changes nothing and a correction replaces.
3. An end that was reported stays, whatever comes before or after it.
4. Where no reward has come, `missing_reward` says whether it is "zero" or still "unknown".
"""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfrl.errors import UsageError, suggest

ZERO, UNKNOWN = MISSING_REWARDS = ("zero", "unknown")
END_FLAGS = ("terminated", "truncated")
# Learning is in float32.
_MAX_REWARD = 1e38


class Outcome(NamedTuple):
    """All that has been reported of one decision. `Outcome()` is nothing so far."""

    reward: float | None = None
    terminated: bool = False
    truncated: bool = False

    def then(self, later: "Outcome") -> "Outcome":
        """What is known once the report `later` has come."""
        return Outcome(
            self.reward if later.reward is None else later.reward,
            self.terminated or later.terminated,
            self.truncated or later.truncated,
        )


def merged(reports: Iterable[tuple[str, Outcome]]) -> dict[str, Outcome]:
    """Each decision's outcome by its id, from reports in the order of their arrival."""
    outcomes: dict[str, Outcome] = {}
    for decision, report in reports:
        outcomes[decision] = outcomes[decision].then(report) if decision in outcomes else report
    return outcomes


def read_report(given: Any) -> tuple[str, Outcome]:
    """Checks `{"id": ..., "reward": ..., "terminated": ..., "truncated": ...}`."""
    if not isinstance(given, Mapping):
        raise UsageError(f"It must be an object with id and reward, got {reprlib.repr(given)}.")
    fields = ("id", *Outcome._fields)
    for name in given:
        if name not in fields:
            raise UsageError(f"Unknown field {name[:100]!r}.{suggest(name[:100], fields)}")
    decision, reward = given.get("id"), given.get("reward")
    if not isinstance(decision, str):
        raise UsageError(f"id must be that of a decision, got {reprlib.repr(decision)}.")
    ends = [given.get(name, False) for name in END_FLAGS]
    for name, flag in zip(END_FLAGS, ends, strict=True):
        if not isinstance(flag, bool):
            raise UsageError(f"{name} must be true or false, got {reprlib.repr(flag)}.")
    if reward is None and any(ends):
        return decision, Outcome(None, *ends)
    if not (isinstance(reward, int | float) and abs(reward) < _MAX_REWARD):
        raise UsageError(f"reward must be a finite number, got {reprlib.repr(reward)}.")
    return decision, Outcome(float(reward), *ends)
