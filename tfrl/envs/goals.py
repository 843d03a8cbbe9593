"""Environments with goals, in Gymnasium-Robotics' convention."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.envs.access import EnvAccess, Query
from tfrl.errors import EnvError, TfrlError, UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.leaf import Leaf

_FUNCTIONS = ("compute_reward", "compute_terminated")
# Rounding goals to float32 can tip a step that lies on the edge of success.
_FREE_MISMATCHES, _STEPS_PER_MISMATCH = 2, 10_000


class Goals:
    """Asks environments what a step would have been worth under another goal.

    Attributes:
        achieved, desired: The names of those two leaves of the observation.
    """

    def __init__(self, spaces: Spaces, envs: EnvAccess | None) -> None:
        leaves = {leaf.path: leaf for leaf in spaces.observation_layout.leaves}
        achieved, desired = (leaves.get((key,)) for key in ("achieved_goal", "desired_goal"))
        if achieved is None or desired is None or achieved.shape != desired.shape:
            raise UsageError(
                "hindsight needs a Dict observation whose achieved_goal and desired_goal are "
                f"arrays of one shape, and which encode does not ignore; got {spaces.observation}."
            )
        _require_room(achieved, desired)
        if envs is None:
            raise UsageError("hindsight needs environments to ask for rewards, and a log has none.")
        for name in _FUNCTIONS:
            try:
                envs.serve_each([[Query("map", name, [])]] * envs.num_envs)
            except UsageError as error:
                raise UsageError(
                    f"hindsight needs the environment's {name}(achieved_goal, desired_goal, info). "
                    f"{error}"
                ) from None
        self.achieved, self.desired = achieved.name, desired.name
        self._envs, self._dtype = envs, np.result_type(achieved.space.dtype, desired.space.dtype)
        self._checked = self._mismatches = 0

    def outcomes(self, env: int, achieved: np.ndarray, desired: np.ndarray) -> list[np.ndarray]:
        """Rewards and terminations `[L, k]` by environment number `env`, of goals `[L, k, ...]`."""
        lead, shape = achieved.shape[:2], (-1, *achieved.shape[2:])
        rows = (goals.reshape(shape).astype(self._dtype) for goals in (achieved, desired))
        # One call for each, since few environments' functions all take a batch.
        arguments: list[tuple[Any, ...]] = [(*pair, {}) for pair in zip(*rows, strict=True)]
        queries = [
            [Query("map", name, arguments if index == env else []) for name in _FUNCTIONS]
            for index in range(self._envs.num_envs)
        ]
        try:
            reward, terminated = self._envs.serve_each(queries)[env]
            return [np.reshape(np.float32(reward), lead), np.reshape(np.bool_(terminated), lead)]
        except Exception as error:
            cause = error if isinstance(error, TfrlError) else repr(error)
            raise EnvError(
                f"hindsight calls {' and '.join(_FUNCTIONS)} with one pair of goals and an empty "
                f"info, and each must return one number. That failed: {cause}"
            ) from error

    def check(self, env: int, episode: Mapping[str, np.ndarray]) -> None:
        """Refuses functions that do not give the rewards and the ends of real steps `[L]`."""
        achieved = episode[f"next_observation/{self.achieved}"]
        # Where the goal moves, a step may be judged by the old one or by the new.
        sides = [episode[f"{side}/{self.desired}"] for side in ("observation", "next_observation")]
        desired = np.stack(sides[: 1 if np.array_equal(sides[0], sides[1]) else 2], 1)
        reward, ended = self.outcomes(env, np.stack([achieved] * desired.shape[1], 1), desired)
        agrees = np.isclose(reward, episode["reward"][:, None], rtol=1e-3, atol=1e-5)
        agrees &= ended == episode["terminated"][:, None]
        wrong = np.flatnonzero(~agrees.any(1))
        self._checked += len(achieved)
        self._mismatches += len(wrong)
        if self._mismatches > _FREE_MISMATCHES + self._checked // _STEPS_PER_MISMATCH and len(
            wrong
        ):
            step = wrong[0]
            raise EnvError(
                f"hindsight cannot recompute this environment's steps. One had the reward "
                f"{episode['reward'][step]:g} and terminated={episode['terminated'][step]}, but "
                f"its functions give {reward[step, 0]:g} and {ended[step, 0]} for those goals. "
                "They must depend on the goals alone, and no wrapper may change goals or rewards."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"checked": self._checked, "mismatches": self._mismatches}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._checked, self._mismatches = state["checked"], state["mismatches"]


def _require_room(achieved: Leaf, desired: Leaf) -> None:
    """Refuses a desired goal whose codes or pixels cannot hold every achieved one."""
    if achieved.is_box:
        extremes = np.stack([achieved.space.low, achieved.space.high])
    else:
        extremes = np.stack([achieved.start, achieved.start + achieved.counts - 1])
    if (desired.holds_codes or desired.is_image) and desired.outside(extremes).any():
        raise UsageError(
            f"hindsight makes achieved goals the desired ones, but desired_goal, {desired.space}, "
            f"cannot hold all of achieved_goal, {achieved.space}. Give both the same space."
        )
