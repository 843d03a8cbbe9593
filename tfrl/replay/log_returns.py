"""The size of a log's returns, by which learning from it is freed of the rewards' scale."""

from typing import NamedTuple, Self

import numpy as np

_MAX_HORIZON = 1000
# Returns that vary by less than this share of their mean are as good as constant.
_MIN_SPREAD = 1e-3


class LogReturns(NamedTuple):
    """Moments of the return `G = r + d G'`, as if each step were drawn afresh from the log.

    So they need no whole episodes, nor rows in any order.

    Attributes:
        mean: `E[r] / (1 - E[d])`.
        spread: The deviation, `sqrt(Var[r + d mean] / (1 - E[d^2]))`. It is never 0.
        horizon: The steps that a return spans, `1 / (1 - E[d])`.
        rows: How many steps there are to learn from.
        typical_reward: The median size of the rewards that are not 0, or else 1.
    """

    mean: float
    spread: float
    horizon: float
    rows: int
    typical_reward: float

    @classmethod
    def of(cls, reward: np.ndarray, discount: np.ndarray) -> Self:
        """`reward` and `discount` are `[N]`; the discount is 0 after termination."""
        reward, discount = reward.astype(np.float64), discount.astype(np.float64)
        horizon = 1 / max(1 - discount.mean(), 1 / _MAX_HORIZON)
        mean = reward.mean() * horizon
        fading = max(1 - np.mean(discount**2), 1 / _MAX_HORIZON)
        spread = np.sqrt(np.var(reward + discount * mean) / fading)
        if spread <= _MIN_SPREAD * abs(mean):
            spread = abs(mean) or 1.0
        typical = np.median(np.abs(reward[reward != 0])) if reward.any() else 1.0
        return cls(float(mean), float(spread), float(horizon), len(reward), float(typical))
