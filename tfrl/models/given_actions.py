"""Checks that a batch's actions are in the policy's scale, and undoes their clipping."""

from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.base import Model
from tfrl.models.heads import Policy
from tfrl.programs.tracing import with_values
from tfrl.spaces.actions import box_scale, policy_bounds, to_policy_scale
from tfrl.spaces.batch import Batch

_ROUNDING = 1e-5
_JUDGED_ROWS = 64
# Two log-probabilities that differ by less than this belong to the same action.
_SAME_LOG_PROB = 1e-3


class GivenActions:
    """Called with each batch and a seed; returns the batch to learn from.

    A collector's batch passes after one comparison with the bounds. The model runs only for the
    first batch, for one that exceeds the bounds twice as far as any before, or for clipped actions.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._layout = model, model.spaces.action_layout
        leaves = [leaf for leaf in self._layout.leaves if leaf.is_box or leaf.start.any()]
        self._bounds: dict[str, Any] = {leaf.name: policy_bounds(leaf) for leaf in leaves}
        scales = {leaf.name: box_scale(leaf) for leaf in leaves if leaf.is_box}
        self._is_scaled = any(s.centre.any() or (s.radius != 1).any() for s in scales.values())
        self._gaussians = list(scales) if isinstance(model, ActorCriticModel) else []
        if not self._gaussians:
            self._bounds |= dict.fromkeys(scales, (np.float32(-1.001), np.float32(1.001)))
        self._judged_excess = -np.inf
        # The usual action: one Box whose bounds are all plus and minus this number.
        self._limit: float | None = None
        if scales and not self._layout.is_nested:
            ((low, high),) = self._bounds.values()
            if len(limits := np.unique([-low, high])) == 1:
                self._limit = float(limits[0])

    def __call__(self, batch: Batch, seed: Any) -> Batch:
        if not self._bounds:
            return batch
        excess = self._excess(batch)
        for name, size in excess.items():
            if size > 0 and name not in self._gaussians:
                self._refuse(batch, name)
        if not self._gaussians:
            return batch
        name = max(self._gaussians, key=excess.__getitem__)
        is_clipped = abs(excess[name]) <= _ROUNDING
        if self._is_scaled and (is_clipped or excess[name] > self._judged_excess):
            if self._fits_only_converted(batch, is_beyond=excess[name] > _ROUNDING):
                self._refuse(batch, name)
            self._judged_excess = max(self._judged_excess, 2 * excess[name], 0.5)
        return self._unclipped(batch, seed) if is_clipped else batch

    def _excess(self, batch: Batch) -> dict[str, float]:
        """How far each leaf's actions reach beyond its bounds; negative if all lie within."""
        if self._limit is not None and type(batch.action) is np.ndarray:
            return {self._layout.names[0]: np.abs(batch.action).max() - self._limit}
        parts = self._layout.by_name(batch.action)
        try:
            return {
                name: np.maximum(low - parts[name], parts[name] - high).max()
                for name, (low, high) in self._bounds.items()
            }
        except ValueError:
            batch.map(np.asarray).check(self._model.spaces, None)
            raise

    def _fits_only_converted(self, batch: Batch, is_beyond: bool) -> bool:
        """Whether `log_prob` is that of the actions only if they are in the environment's units.

        Their size alone cannot tell, because a Gaussian's draws have no bounds.
        """
        steps = self._steps(batch)
        steps = steps.map(lambda array: array[steps.valid][:_JUDGED_ROWS])
        if not len(steps.valid):
            return False
        policy, given = self._policy(steps), self._layout.by_name(steps.action)
        converted = self._layout.by_name(to_policy_scale(self._model.spaces, steps.action))
        error, converted_error = (
            np.abs(policy.log_prob(self._typed(parts)).numpy() - steps.log_prob).mean()
            for parts in (given, given | {name: converted[name] for name in self._gaussians})
        )
        if converted_error < _SAME_LOG_PROB:
            return bool(error > 10 * _SAME_LOG_PROB)
        # Some algorithms ignore `log_prob`, so it may be anything.
        return is_beyond and bool(error > 10 * max(converted_error, 1))

    def _unclipped(self, batch: Batch, seed: Any) -> Batch:
        """Replaces each action on a bound by a draw from the Gaussian's tail beyond that bound.

        The policy gradient is that of the draw before clipping, which `model.step` does not return.
        Any draw that the environment would have clipped alike is as good.
        """
        steps, rng = self._steps(batch), np.random.default_rng(seed)
        policy, parts = self._policy(steps), self._layout.by_name(steps.action)
        before = policy.log_prob(self._typed(parts)).numpy()
        gaussians: dict[str, Any] = dict(zip(self._layout.names, policy.parts, strict=True))
        for name in self._gaussians:
            low, high = (bound.ravel() for bound in self._bounds[name])
            action = parts[name].reshape(len(before), -1)
            mean, deviation = gaussians[name].mean.numpy(), np.exp(gaussians[name].log_std)
            side = 1.0 * (action >= high - _ROUNDING) - (action <= low + _ROUNDING)
            drawn = mean + side * deviation * _normal_above(side * (action - mean) / deviation, rng)
            parts[name] = np.where(side, drawn, action).reshape(parts[name].shape)
        change = policy.log_prob(self._typed(parts)).numpy() - before
        lead = np.shape(batch.reward)
        action = [part.reshape(*lead, *part.shape[1:]) for part in self._typed(parts)]
        return batch.replace(
            action=self._layout.unflatten(action), log_prob=batch.log_prob + change.reshape(lead)
        )

    def _steps(self, batch: Batch) -> Batch:
        """A `[T, N]` batch as `[T * N]`."""
        batch = batch.replace(extras={}, info={}).map(np.asarray)
        batch.check(self._model.spaces, None)
        return batch.map(lambda array: array.reshape(-1, *array.shape[2:]))

    def _policy(self, steps: Batch) -> Policy:
        assert isinstance(self._model, ActorCriticModel)
        steps = steps.map(tf.constant)
        inputs = steps.observation, steps.action_mask, steps.state
        with with_values([], []):  # So that no layer's state moves.
            return self._model.policy_and_critic(*inputs)[0]

    def _typed(self, parts: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [parts[leaf.name].astype(leaf.dtype) for leaf in self._layout.leaves]

    def _refuse(self, batch: Batch, name: str) -> NoReturn:
        values = self._layout.by_name(batch.action)[name]
        raise UsageError(
            f"The batch's {name} runs from {np.min(values):.4g} to {np.max(values):.4g}, and is "
            "not in the policy's scale, where a bounded Box spans -1 to 1 and choices count from "
            "0. Convert the environment's actions with tfrl.to_policy_scale(spaces, action)."
        )


def _normal_above(limit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normal numbers, each on the condition that it exceeds its `limit`."""
    tail = 0.5 * tf.math.erfc(limit / np.sqrt(2)).numpy() * (1 - rng.random(limit.shape))
    return np.maximum(-tf.math.ndtri(tail.clip(1e-300, 1 - 1e-16)).numpy(), limit)  # type: ignore[no-any-return]
