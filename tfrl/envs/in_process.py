"""Gymnasium environments stepped one after another in this process."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.access import Query, serve
from tfrl.envs.infos import numbers_in
from tfrl.envs.state.edits import Draws
from tfrl.envs.state.keeper import FIRST_RECORDED_STEP, StateKeeper, unsaved_reason
from tfrl.envs.state.parts import layers_of
from tfrl.envs.vector import Envs, StepArrays, copy_mask, copy_observation, spaces_of
from tfrl.envs.wrappers import wrapper_names
from tfrl.errors import EnvError, UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.precision import precise_leaves


class InProcessEnvs(Envs):
    """Resets with `seed` at once, because only a reset shows whether `info` holds a mask.

    `constructor` builds another of `envs`, if a resume must find out what it draws at random.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env[Any, Any]],
        seed: int,
        encode: Any = None,
        constructor: Callable[[], Any] | None = None,
    ) -> None:
        self.envs = list(envs)
        self.num_envs = len(self.envs)
        if len(set(map(id, self.objects))) < self.num_envs:
            raise UsageError("The environment function must make a new environment each time.")
        self._claim_objects()
        draws = Draws(self.envs[0], constructor)
        self._keepers = [StateKeeper(env, draws, leads=not i) for i, env in enumerate(self.envs)]
        self._steps_to_recording = FIRST_RECORDED_STEP
        first = self.envs[0]
        plain, self.wrapper_names = spaces_of(first, encode), wrapper_names(first)
        _require_seeded_reset(first)
        observation, info = self._reset_one(0, seed)
        if plain.mask_in_observation:
            self.mask_source = "observation"
        elif plain.mask_size and "action_mask" in info:
            self.mask_source = "info"
        elif plain.mask_size and first.has_wrapper_attr("action_masks"):
            self.mask_source = "method"
        self.spaces = Spaces(
            plain.observation,
            plain.action,
            masked=self.mask_source is not None,
            frame_stack=_frame_stack(first) if plain.observation_layout.leaves[0].is_image else 1,
            encode=encode,
            precise=precise_leaves(plain.observation_layout, observation),
        )
        self.arrays = StepArrays(self.spaces, self.num_envs)
        leaf = self.spaces.observation_layout.leaves[0]
        is_plain = not self.spaces.observation_layout.is_nested and leaf.dtype.kind == "f"
        # Observations of this shape are copied without further checks.
        self._plain_shape = leaf.shape if is_plain and not self.spaces.masked else None
        self._observe(0, observation, info, self.arrays.observation, self.arrays.mask)
        # Each result, and the array in which it is acted on next.
        arrays, action = self.arrays, self.spaces.action
        self._handed_on = [*zip(arrays.next_observation, arrays.observation, strict=True)]
        self._handed_on += [(arrays.next_mask, arrays.mask)] * self.spaces.masked
        # Actions of this type are the rows of one array.
        self._row_type = action.dtype if self.spaces.is_discrete or action.shape else None
        for index in range(1, self.num_envs):
            self._start(index, seed + index)
        for keeper in self._keepers:
            keeper.note_first_reset()
        self.fresh_seed = seed

    @property
    def objects(self) -> Sequence[Any]:
        return [env.unwrapped for env in self.envs]

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        self.fresh_seed = None
        arrays, shape, ended = self.arrays, self._plain_shape, []
        results, rewards = arrays.next_observation[0], arrays.reward
        terminations, truncations, has_info = arrays.terminated, arrays.truncated, bool(arrays.info)
        if active is None:
            self._steps_to_recording -= 1
        for index, own in enumerate(self._split(action)):
            if active is not None and not active[index]:
                continue
            if self._steps_to_recording:
                outcome = self.envs[index].step(own)
            else:
                outcome, self._steps_to_recording = self._keepers[index].recorded_step(own)
            try:
                observation, reward, terminated, truncated, info = outcome
                rewards[index] = reward if reward is not None else "None"
                terminations[index], truncations[index] = terminated, truncated
            except (TypeError, ValueError):
                observation, terminated, truncated, info = self._unusual_outcome(index, outcome)
            is_array = type(observation) is np.ndarray
            if is_array and observation.shape == shape and observation.dtype.kind == "f":
                results[index] = observation
            else:
                self._observe(index, observation, info, arrays.next_observation, arrays.next_mask)
            if has_info:
                arrays.write_info(index, info)
            if terminated or truncated:
                ended.append(index)
                self._add_info(index, numbers_in(info) if info else {})
        for result, current in self._handed_on:
            current[...] = result
        for index in ended:
            self._start(index, None)

    def serve_each(self, queries: Sequence[Sequence[Query]]) -> list[list[Any]]:
        return [serve(env, own) for env, own in zip(self.envs, queries, strict=True)]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _reset(self, seed: int) -> None:
        for index in range(self.num_envs):
            self._start(index, seed + index)

    def save_each(self, failed: bool) -> tuple[dict[str, Any], str | None]:
        states = {str(i): k.state_dict(failed=failed) for i, k in enumerate(self._keepers)}
        return states, next(filter(None, map(unsaved_reason, states.values())), None)

    def _load_each(self, states: Mapping[str, Any]) -> str | None:
        if len(states) != self.num_envs:
            return f"the checkpoint holds {len(states)} environments, not {self.num_envs}"
        # The first one last: it has the global generators, which a repeated step may move.
        indices = reversed(range(self.num_envs))
        reasons = [self._keepers[i].load_state_dict(states[str(i)]) for i in indices]
        return next(filter(None, reasons), None)

    def _start(self, index: int, seed: int | None) -> None:
        observation, info = self._reset_one(index, seed)
        is_array = type(observation) is np.ndarray
        if is_array and observation.shape == self._plain_shape and observation.dtype.kind == "f":
            self.arrays.observation[0][index] = observation
        else:
            self._observe(index, observation, info, self.arrays.observation, self.arrays.mask)

    def _reset_one(self, index: int, seed: int | None) -> tuple[Any, dict[str, Any]]:
        outcome = self.envs[index].reset(seed=seed)
        if not (isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], dict)):
            raise EnvError("The environment's reset must return (observation, info).")
        return outcome

    def _split(self, action: Sequence[np.ndarray]) -> Iterable[Any]:
        """Each environment's action in the space's own types; it may keep or change them."""
        if self._row_type is not None:
            # By index: iterating over an array ends with an IndexError, which is slow to raise.
            return map(action[0].astype(self._row_type).__getitem__, range(self.num_envs))
        layout = self.spaces.action_layout
        if not layout.is_nested:
            typed = action[0].astype(layout.space.dtype)
            return [typed[index, ...] for index in range(self.num_envs)]
        parts = [a.astype(leaf.space.dtype) for a, leaf in zip(action, layout.leaves, strict=True)]
        return [layout.unflatten([part[i] for part in parts]) for i in range(self.num_envs)]

    def _observe(
        self, index: int, observation: Any, info: Any, into: list[np.ndarray], masks: np.ndarray
    ) -> None:
        copy_observation(self.spaces, observation, into, index)
        if self.mask_source == "observation":
            copy_mask(self.spaces, observation["action_mask"], masks, index)
        elif self.mask_source == "method":
            copy_mask(
                self.spaces, self.envs[index].get_wrapper_attr("action_masks")(), masks, index
            )
        elif self.mask_source == "info":
            is_over = masks is self.arrays.next_mask and (
                self.arrays.terminated[index] or self.arrays.truncated[index]
            )
            fallback = np.ones(self.spaces.mask_size) if is_over else None
            copy_mask(self.spaces, info.get("action_mask", fallback), masks, index)

    def _unusual_outcome(self, index: int, outcome: Any) -> tuple[Any, ...]:
        """Accepts one-element arrays in place of numbers, and names anything else."""
        if not isinstance(outcome, tuple) or len(outcome) != 5:
            raise EnvError(
                "The environment's step must return (observation, reward, terminated, truncated, "
                "info), as Gymnasium's API has it."
            )
        for name, value in zip(("reward", "terminated", "truncated"), outcome[1:4], strict=True):
            array = np.asarray(value)
            if array.size != 1 or array.dtype.kind not in "biuf":
                raise EnvError(f"The environment's {name} must be one number, got {value!r:.80}.")
            getattr(self.arrays, name)[index] = array.item()
        return outcome[0], self.arrays.terminated[index], self.arrays.truncated[index], outcome[4]


def _require_seeded_reset(env: Any) -> None:
    for layer in layers_of(env):
        try:
            inspect.signature(layer.reset).bind(seed=0)
        except TypeError:
            raise UsageError(
                f"{type(layer).__name__}.reset takes no seed, as in the old gym API. Write "
                "reset(self, *, seed=None, options=None), which returns (observation, info), and "
                "let step return five values; or wrap it with the package shimmy."
            ) from None


def _frame_stack(env: Any) -> int:
    """The stack's depth, if no wrapper outside the stacking one touches observations."""
    harmless = (gymnasium.RewardWrapper, gymnasium.ActionWrapper, gymnasium.wrappers.TimeLimit)
    while isinstance(env, harmless):
        env = env.env
    is_stack = isinstance(env, gymnasium.wrappers.FrameStackObservation)
    return (
        env.stack_size
        if is_stack and isinstance(env.observation_space, gymnasium.spaces.Box)
        else 1
    )
