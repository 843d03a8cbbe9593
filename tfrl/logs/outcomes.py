"""What a decision led to, from reports that may come late, twice, in parts, or never.

1. A report names one decision, and gives its reward, the end of its episode, or any other part.
2. The reward that was reported last holds, so a repeat changes nothing and a correction replaces.
   So it is with the action, the next observation, and each key of the info.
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
    """All that has been reported of one decision. `Outcome()` is nothing so far.

    Attributes:
        action: What was really done, if the decision was overruled; as in a decision's line.
        next: The `observation` that followed, with any `action_mask` and `candidates`; likewise.
        info: Numbers of the step by name, such as its costs.
    """

    reward: float | None = None
    terminated: bool = False
    truncated: bool = False
    action: Any = None
    next: Mapping[str, Any] | None = None
    info: Mapping[str, float] | None = None

    def then(self, later: "Outcome") -> "Outcome":
        """What is known once the report `later` has come."""
        return Outcome(
            self.reward if later.reward is None else later.reward,
            self.terminated or later.terminated,
            self.truncated or later.truncated,
            self.action if later.action is None else later.action,
            later.next or self.next,
            {**self.info, **later.info} if self.info and later.info else later.info or self.info,
        )

    def given(self) -> dict[str, Any]:
        """The fields of its line in a log."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def counts_as_zero(missing_reward: str | None, only_gains: bool) -> bool:
    """Whether a decision without a reward earned 0. `only_gains`: every reward so far was above 0.

    A client that sends only gains, such as clicks, has no other way to say 0.
    """
    return missing_reward == ZERO or (missing_reward is None and only_gains)


def merged(reports: Iterable[tuple[str, Outcome]]) -> dict[str, Outcome]:
    """Each decision's outcome by its id, from reports in the order of their arrival."""
    outcomes: dict[str, Outcome] = {}
    for decision, report in reports:
        outcomes[decision] = outcomes[decision].then(report) if decision in outcomes else report
    return outcomes


def read_report(given: Any) -> tuple[str, Outcome]:
    """Checks an `id` with fields of `Outcome`. The caller has checked any `action` and `next`."""
    if not isinstance(given, Mapping):
        raise UsageError(f"It must be an object with id and reward, got {reprlib.repr(given)}.")
    fields = ("id", *Outcome._fields)
    for name in given:
        if name not in fields:
            raise UsageError(f"Unknown field {name[:100]!r}.{suggest(name[:100], fields)}")
    decision, reward, info = given.get("id"), given.get("reward"), given.get("info")
    if not isinstance(decision, str):
        raise UsageError(f"id must be that of a decision, got {reprlib.repr(decision)}.")
    terminated, truncated = ends = [given.get(name, False) for name in END_FLAGS]
    for name, flag in zip(END_FLAGS, ends, strict=True):
        if not isinstance(flag, bool):
            raise UsageError(f"{name} must be true or false, got {reprlib.repr(flag)}.")
    if info is not None:
        if not isinstance(info, Mapping):
            raise UsageError(f"info must map names to numbers, got {reprlib.repr(info)}.")
        info = {key: _number(f"info[{key!r:.100}]", value) for key, value in info.items()} or None
    outcome = Outcome(None, terminated, truncated, given.get("action"), given.get("next"), info)
    if reward is None and outcome != Outcome():
        return decision, outcome
    return decision, outcome._replace(reward=_number("reward", reward))


def _number(name: str, value: Any) -> float:
    if not (isinstance(value, int | float) and abs(value) < _MAX_REWARD):
        raise UsageError(f"{name} must be a finite number, got {reprlib.repr(value)}.")
    return float(value)
