"""Environments with goals, in Gymnasium-Robotics' convention."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.access import EnvAccess, Query
from tfrl.envs.state.parts import layers_of
from tfrl.errors import EnvError, UsageError, describe_error
from tfrl.spaces.description import Spaces
from tfrl.spaces.leaf import Leaf

_INFO = "info/"
# Rounding goals to float32 can tip a step that lies on the edge of success. So a disagreement
# counts once it has come in this many episodes, and in one more for every so many steps.
_EPISODES_OF_EVIDENCE, _STEPS_PER_ACCIDENT = 8, 10_000
_REMEMBERED_STEPS = 1000


class Goals:
    """Asks environments what a step would have been worth under another goal.

    With `f` for `compute_reward`, a step that paid `r` under the goal `g` pays
    `r - f(achieved, g) + f(achieved, g')` under `g'`. So what does not depend on the goal, such as
    the cost of a crash, is kept. So is an end that `compute_terminated` does not explain.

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
        self.achieved, self.desired = achieved.name, desired.name
        self._envs, self._dtype = envs, np.result_type(achieved.space.dtype, desired.space.dtype)
        self._evidence = _Evidence()
        try:
            self._ask(0, [])
        except UsageError as error:
            raise UsageError(
                "hindsight needs the environment's compute_reward(achieved_goal, desired_goal, "
                f"info). {error}"
            ) from None

    def outcomes(
        self, env: int, episode: Mapping[str, np.ndarray], goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and terminations `[L, k]` of an episode's steps under `goals [L, k, ...]`."""
        real = _real_goals(*(episode[f"{x}observation/{self.desired}"] for x in ("", "next_")))
        reward, ended = self._judge(env, episode, np.concatenate([real, goals], 1))
        count, rows = real.shape[1], np.arange(len(real))
        own = rows, np.abs(reward[:, :count] - episode["reward"][:, None]).argmin(1)
        achieved = episode[f"next_observation/{self.achieved}"].astype(np.float64)
        distance = np.linalg.norm((achieved - real[own]).reshape(len(real), -1), axis=1)
        missed_ends = ended[:, :count].all(1) & ~episode["terminated"]
        # A crash far from the goal is no sign that its cost depends on the goal.
        is_crash = episode["terminated"] & (episode["reward"] < reward[own])
        steps = np.stack([episode["reward"], reward[own], distance], 1)
        self._evidence.add(steps[~is_crash], went_on=bool(missed_ends.any()))
        kept_reward = np.where(
            _is_close(episode["reward"], reward[own]), 0, episode["reward"] - reward[own]
        )
        kept_end = episode["terminated"] & ~ended[:, :count].any(1)
        relabelled = reward[:, count:] + kept_reward[:, None]
        return relabelled.astype(np.float32), ended[:, count:] | kept_end[:, None]

    def _judge(
        self, env: int, episode: Mapping[str, np.ndarray], goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the environment's functions give for each step and each of `goals [L, n, ...]`."""
        achieved = episode[f"next_observation/{self.achieved}"].astype(self._dtype)
        info = {k.removeprefix(_INFO): x for k, x in episode.items() if k.startswith(_INFO)}
        # One call for each, since few environments' functions all take a batch.
        calls = [
            (achieved[step].copy(), goal, {key: x[step].item() for key, x in info.items()})
            for step, own in enumerate(goals.astype(self._dtype))
            for goal in own
        ]
        try:
            reward, ended = (np.reshape(part, goals.shape[:2]) for part in self._ask(env, calls))
            return reward.astype(np.float64), ended.astype(bool)
        except Exception as error:
            raise EnvError(
                "hindsight calls compute_reward and compute_terminated with one pair of goals, and "
                "an info that holds only the keys in step_info. Each must return one number. That "
                f"failed: {describe_error(error)}"
            ) from error

    def _ask(self, env: int, calls: list[tuple[Any, ...]]) -> Any:
        queries: list[list[Query]] = [[] for _ in range(self._envs.num_envs)]
        queries[env] = [Query("probe", _call_goal_functions, calls)]
        return self._envs.serve_each(queries)[env][0]


class _Evidence:
    """Refuses an environment whose real steps show that its functions are not its rules.

    A real reward may differ from `compute_reward` by a part that does not depend on the goal. But
    if real rewards only rise, or only fall, with the computed ones or with the distance from the
    goal, then they have no such part, and the difference may at most be a constant. Nor
    is a bonus such a part, if it is paid on the steps nearest to the goal and on no others.
    """

    def __init__(self) -> None:
        self._steps = self._unusual_episodes = self._episodes_that_went_on = 0
        self._usual_difference: float | None = None
        self._has_own_part = False
        self._bonus_steps = self._bonus_episodes = 0
        self._farthest_bonus, self._nearest_without = -np.inf, np.inf
        # Rows of the real reward, the computed one and the distance.
        self._usual: collections.deque[Any] = collections.deque(maxlen=_REMEMBERED_STEPS)
        self._unusual: collections.deque[Any] = collections.deque(maxlen=_REMEMBERED_STEPS)

    def add(self, rows: np.ndarray, *, went_on: bool) -> None:
        """Takes an episode's steps `[L, 3]`, and whether it went on after a computed end."""
        self._steps += len(rows)
        needed = _EPISODES_OF_EVIDENCE + self._steps // _STEPS_PER_ACCIDENT
        self._episodes_that_went_on += went_on
        if self._episodes_that_went_on >= needed:
            raise EnvError(
                "hindsight cannot relabel this environment: its episodes go on after steps for "
                "which compute_terminated is true. Make it agree with step, or leave it out."
            )
        self._look_for_bonus(rows, needed)
        if self._has_own_part or not len(rows):
            return
        real, computed, _ = rows.T
        if self._usual_difference is None:
            self._usual_difference = float(real[0] - computed[0])
        is_usual = _is_close(real, computed + self._usual_difference)
        self._usual.extend(rows[is_usual])
        self._unusual.extend(rows[~is_usual])
        self._unusual_episodes += not is_usual.all()
        if self._unusual_episodes >= needed:
            self._decide()

    def _look_for_bonus(self, rows: np.ndarray, needed: int) -> None:
        if self._farthest_bonus >= self._nearest_without:
            return
        real, computed, distance = rows.T
        is_bonus = (real > computed) & ~_is_close(real, computed)
        self._farthest_bonus = distance[is_bonus].max(initial=self._farthest_bonus)
        self._nearest_without = distance[~is_bonus].min(initial=self._nearest_without)
        self._bonus_steps += int(is_bonus.sum())
        self._bonus_episodes += bool(is_bonus.any())
        # One that most steps get may be a wage, which only a far wall takes away.
        is_rare = 2 * self._bonus_steps < self._steps
        is_near = self._farthest_bonus < self._nearest_without
        if is_bonus.any() and is_rare and is_near and self._bonus_episodes >= needed:
            raise _incomplete(real[is_bonus][-1], computed[is_bonus][-1])

    def _decide(self) -> None:
        real, computed, distance = np.transpose([*self._usual, *self._unusual])
        if _follows(real, computed) or _follows(real, distance):
            raise _incomplete(real[-1], computed[-1])
        self._has_own_part = True


def _incomplete(real: float, computed: float) -> EnvError:
    return EnvError(
        "hindsight cannot relabel this environment. Its rewards follow the goals, but are not "
        f"those of compute_reward: one was {real:g}, where that gives {computed:g}. Put all that "
        "depends on a goal into compute_reward, and let no wrapper change goals."
    )


def _call_goal_functions(env: Any, calls: Sequence[tuple[Any, ...]]) -> tuple[list[Any], list[Any]]:
    """Runs where `env` is stepped. Rewards pass through the reward wrappers around the function."""
    layers = layers_of(env)
    owners = [layer for layer in layers if hasattr(layer, "compute_reward")]
    if not owners:
        raise UsageError("This one has none.")
    rewards = [owners[0].compute_reward(*arguments) for arguments in calls]
    for layer in reversed(layers[: layers.index(owners[0])]):
        if isinstance(layer, gymnasium.RewardWrapper):
            rewards = list(map(layer.reward, rewards))
    ender = next((layer for layer in layers if hasattr(layer, "compute_terminated")), None)
    return rewards, [ender is not None and ender.compute_terminated(*each) for each in calls]


def _real_goals(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`[L, n, ...]`: the goals that each step may have been judged by.

    Where the goal moves, that is the old or the new one, which may show only a step later.
    """
    if np.array_equal(before, after):
        return before[:, None]
    return np.stack([before, after, np.concatenate([after[1:], after[-1:]])], 1)


def _is_close(real: np.ndarray, computed: np.ndarray) -> np.ndarray:
    return np.isclose(computed, real, rtol=1e-3, atol=1e-5)


def _follows(values: np.ndarray, cause: np.ndarray) -> bool:
    """Whether `values` vary, and only as a rising or a falling function of `cause`."""
    order = np.lexsort((values, cause))
    values, cause = values[order], cause[order]
    changes = ~_is_close(values[1:], values[:-1])
    is_function = np.diff(cause)[changes].all()
    return bool(is_function) and len(np.unique(np.sign(np.diff(values)[changes]))) == 1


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
