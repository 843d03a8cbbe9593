"""The Lagrange multipliers of `cost_limits`, and the units that they are in. NumPy only."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.state import State

# The controller's unit of time is this share of the run.
_PERIOD = 0.01
_PROPORTIONAL, _INTEGRAL, _DERIVATIVE = 0.4, 0.15, 0.5
# How much of those gains is left at the end of the run.
_FINAL_GAIN = 0.3
# The periods over which it averages the cost, the error's usual size and the error's slope.
_COST_PERIODS, _USUAL_PERIODS, _SLOPE_PERIODS = 1.0, 8.0, 3.0
# The batches of episodes over which it averages their length.
_LENGTH_BATCHES = 10
# The multiplier grows linearly up to the first of these, and then exponentially to the second.
_KNEE, _MAX_MULTIPLIER = 0.05, 30.0
_MAX_OUTPUT = float(np.log1p(_MAX_MULTIPLIER / _KNEE))
# A cost first weighs as much as the reward. From zero, the policy would learn a costly habit, and
# the cheapest way out of one can be to end the episode.
_FIRST_OUTPUT = float(np.log1p(1 / _KNEE))
# The share of an evaluation's correction that is applied to the set point.
_CORRECTION = 0.5
# A rare cost has a tiny deviation. Its unit grows until no discounted sum exceeds this.
_MAX_SCALED_SUM = 5.0


class ArrayState:
    """Stores its public attributes, which are all arrays or numbers."""

    def state_dict(self) -> State:
        return {name: np.array(value) for name, value in vars(self).items() if name[0] != "_"}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: np.array(state[name]) for name in self.state_dict()})


class Units(ArrayState):
    """The deviation of the running discounted sum of each of K signals, as for rewards."""

    def __init__(self, num_envs: int, signals: int, gamma: float) -> None:
        self._gamma = gamma
        self.running = np.zeros((num_envs, signals))
        self.count = 0.0
        self.total, self.squares, self.largest = np.zeros((3, signals))

    def observe(self, signals: np.ndarray, continues: np.ndarray, valid: np.ndarray) -> None:
        """From `signals [T, N, K]` and two flags `[T, N]`."""
        sums, decay = np.empty(signals.shape), self._gamma * continues[..., None]
        for t, row in enumerate(signals):
            sums[t] = self.running + row
            self.running = sums[t] * decay[t]
        sums = sums[valid]
        self.count += len(sums)
        self.total += sums.sum(0)
        self.squares += np.square(sums).sum(0)
        self.largest = np.maximum(self.largest, np.abs(sums).max(0, initial=0))

    def sizes(self) -> np.ndarray:
        """`[K]`; 1 for a signal that has always been zero."""
        mean, square = self.total / max(self.count, 1), self.squares / max(self.count, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        size = np.maximum(deviation, self.largest / _MAX_SCALED_SUM)
        return np.where(size > 0, size, 1.0)


class CostController(ArrayState):
    """A PID controller for each of K costs. Stooke et al. 2020, arXiv:2007.03964, algorithm 2.

    The error is `e = asinh((cost - set point) / size)`, for the cost of recent episodes. The size
    is the usual one of that difference, so neither the cost's unit nor an offset matters. The
    output is `u = Kp e + Ki integral(e) + Kd max(de/dt, 0)`, and the multiplier is
    `knee (exp(u) - 1)`, which reaches small and large values equally soon.

    Training episodes explore, and the policy that is shipped does not. The set point starts at
    the limit, and `correct` moves it until evaluations are within the limit.
    """

    def __init__(self, num_envs: int, limits: Sequence[float]) -> None:
        self._limits = np.array(limits, float)
        self.set_point = self._limits.copy()
        # Each environment's open episode: its costs, and last its length.
        self.open = np.zeros((num_envs, len(limits) + 1))
        self.episodes = self.length = self.periods = 0.0
        self.cost, self.usual, self.trailing = np.zeros((3, len(limits)))
        self.integral, self.output = np.full((2, len(limits)), _FIRST_OUTPUT)

    @property
    def multipliers(self) -> np.ndarray:
        return _KNEE * np.expm1(self.output)

    def finished(self, costs: np.ndarray, ends: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Sums and length `[episodes, K + 1]` of each episode that ends in `costs [T, N, K]`."""
        steps = np.concatenate([costs, np.ones((*valid.shape, 1))], -1) * valid[..., None]
        sums, found = self.open + np.cumsum(steps, 0), []
        closed = np.zeros_like(self.open)
        for t, env in np.argwhere(ends & valid):
            found.append(sums[t, env] - closed[env])
            closed[env] = sums[t, env]
        self.open = sums[-1] - closed
        return np.reshape(found, (-1, steps.shape[-1]))

    def control(self, episodes: np.ndarray, horizon: int, progress: float) -> None:
        """Takes what `finished` gave, at the share `progress` of a run of `horizon` steps."""
        if not len(episodes):
            return
        *cost, length = episodes.mean(0)
        count = len(episodes)
        self.episodes += count
        self.length += (length - self.length) * count / min(self.episodes, _LENGTH_BATCHES * count)
        # By the usual length, or long episodes would count for more than short ones.
        elapsed = min(count * self.length / (_PERIOD * horizon), 1.0)
        self.periods += elapsed
        self.cost += (cost - self.cost) * elapsed / min(self.periods, _COST_PERIODS)
        excess = self.cost - self.set_point
        self.usual += (np.abs(excess) - self.usual) * elapsed / min(self.periods, _USUAL_PERIODS)
        # At most the set point, or after a large excess any shortfall would look negligible.
        size = np.minimum(np.abs(self.set_point), self.usual)
        size = np.where(size > 0, size, self.usual)
        error = np.arcsinh(np.divide(excess, size, out=np.zeros_like(size), where=size > 0))
        self.trailing += (error - self.trailing) * elapsed / min(self.periods, _SLOPE_PERIODS)
        slope = np.maximum(error - self.trailing, 0) / _SLOPE_PERIODS

        gain = 1 - (1 - _FINAL_GAIN) * min(progress, 1)
        # Bounded, or the integral would wind up while the policy catches up. A large excess
        # counts double, as it takes many cheap episodes to make up for it.
        step = gain * _INTEGRAL * np.clip(error, -1, 2) * elapsed
        self.integral = np.clip(self.integral + step, 0, _MAX_OUTPUT)
        quick = _PROPORTIONAL * error + _DERIVATIVE * slope
        self.output = np.clip(self.integral + gain * quick, 0, _MAX_OUTPUT)

    def correct(self, evaluated: np.ndarray, progress: float) -> None:
        """Takes the costs `[K]` of the policy that would be shipped."""
        if not self.periods:
            return
        # The two costs change in proportion; a difference could be out of reach. Far below the
        # limit their ratio says little, so there they change alike.
        floor = 2 * np.minimum(np.min([self.cost, self._limits], 0), 0)
        span = evaluated - floor
        is_near = span > (self._limits - floor) / 2
        slope = np.divide(self.cost - floor, span, out=np.ones_like(span), where=is_near)
        wanted = self.cost + slope * (self._limits - evaluated)
        most = np.max(np.abs([self.set_point, self._limits, self.cost / 4]), 0)
        change = _CORRECTION * np.minimum(wanted - self.set_point, most)
        # It rises ever more slowly, so that a run ends on the safe side.
        self.set_point += np.where(change > 0, change * max(1 - progress, 0.1), change)
