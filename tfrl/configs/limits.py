"""The `cost_limits` setting: how much of each cost an episode may have on average."""

import dataclasses
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

from tfrl.configs.agent import AgentConfig
from tfrl.configs.base import setting
from tfrl.errors import UsageError

# The entry of an agent's `policy_state` with the costs that an evaluation found for its weights.
EVALUATED_COSTS = "evaluated_costs"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CostLimitsConfig(AgentConfig):
    """Algorithms that can keep costs within limits. Each limited key joins `step_info`."""

    cost_limits: Any = setting(
        {},
        "Limits on the mean of an episode's sum of info[key], as key=limit,key=limit or JSON.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        added = [key for key in self.cost_limits if key not in self.step_info]
        object.__setattr__(self, "step_info", (*self.step_info, *added))

    @classmethod
    def coerce(cls, name: str, value: Any) -> Any:
        return read_cost_limits(value) if name == "cost_limits" else super().coerce(name, value)


def read_cost_limits(value: Any) -> dict[str, float]:
    """From a mapping, or a flag's text, which is JSON or `key=limit,key=limit`."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "none"):
        return {}
    if not isinstance(value, str | Mapping):
        raise UsageError(
            f"cost_limits must map keys of info to limits, as in {{'heat': 5.0}}, got {value!r}."
        )
    limits: dict[str, float] = {}
    for key, limit in _from_text(value.strip()) if isinstance(value, str) else value.items():
        is_number = isinstance(limit, numbers.Real) and not isinstance(limit, bool)
        if not (isinstance(key, str) and key):
            raise UsageError(f"Each key of cost_limits must name a key of info, got {key!r}.")
        if not (is_number and math.isfinite(limit)):
            raise UsageError(f"The limit on {key!r} must be a finite number, got {limit!r}.")
        if key in limits:
            raise UsageError(f"cost_limits names {key!r} twice.")
        limits[key] = float(limit)
    return dict(sorted(limits.items()))


def cost_limits_of(learner: Any) -> dict[str, float]:
    """Those of an agent or a `Policy`. Anything else that acts or learns has none."""
    return getattr(getattr(learner, "config", learner), "cost_limits", {})


def _from_text(text: str) -> list[tuple[str, Any]]:
    try:
        if text.startswith("{"):
            return list(json.loads(text).items())
        entries = [entry.rpartition("=") for entry in text.split(",") if entry.strip()]
        return [(key.strip(), float(limit)) for key, _, limit in entries]
    except ValueError:
        raise UsageError(
            f"cost_limits must be key=limit,key=limit or a JSON object, got {text!r}."
        ) from None
