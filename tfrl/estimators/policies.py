"""The policy to be evaluated, as a function of a log's states."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.log import NO_ACTION, Log


@dataclasses.dataclass(frozen=True)
class ColumnPolicy:
    """A policy that is known only by the probabilities that a column gives for each row.

    Attributes:
        probabilities: By row of `Log.states`: of each action on offer `[S, K]`, or of the logged
            action alone `[S]`.
    """

    probabilities: np.ndarray


Policy = Callable[[np.ndarray, np.ndarray], np.ndarray] | ColumnPolicy
"""A function goes from raw states `[n, F]` and the actions on offer `[n, K]` (-1 for none) to their
probabilities `[n, K]`; or, where actions are continuous, to the actions `[n, A]`."""


def uniform(observation: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """Every action on offer is equally likely."""
    if not offered.shape[1]:
        raise UsageError(
            "The uniform policy needs discrete actions, but this log's are continuous."
        )
    allowed = offered != NO_ACTION
    return allowed / allowed.sum(axis=1, keepdims=True)


def decide(policy: Policy, log: Log, state_index: np.ndarray) -> np.ndarray:
    """Calls `policy` on some rows of `log.states`, and checks what it returns."""
    if isinstance(policy, ColumnPolicy):
        return policy.probabilities[state_index]
    offered = log.offered(state_index)
    result = np.asarray(policy(log.states[state_index], offered), np.float64)
    shape = (len(state_index), log.schema.action_size) if log.continuous else offered.shape
    if result.shape != shape or not np.isfinite(result).all():
        what = "actions" if log.continuous else "probabilities"
        got = "NaN or infinity" if result.shape == shape else result.shape
        raise UsageError(f"The policy must return finite {what} of shape {shape}, got {got}.")
    if not log.continuous:
        total = np.where(offered != NO_ACTION, result, 0).sum(axis=1)
        if (result < 0).any() or np.abs(np.append(total, result.sum(axis=1)) - 1).max() > 1e-3:
            raise UsageError("The policy's probabilities must sum to 1 over the actions on offer.")
    return result
