"""An in-graph environment with time limits and resets, inside a graph or a step at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs.graph.base import GraphEnv
from tfrl.envs.vector import Envs, StepArrays
from tfrl.errors import EnvError, UsageError
from tfrl.models.encoder import observed_mask
from tfrl.ops.control import fold, merge_leading, scan
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of, map_structure

# Beyond this, tracing a loop takes less time than the eager calls.
_MOST_EAGER_STARTS = 64


class Position(NamedTuple):
    """Where N environments are: their state, and the steps `[N]` of the current episodes."""

    state: Any
    elapsed: tf.Tensor


class Result(NamedTuple):
    """What a step gave; `observation` lists the leaves from before any reset."""

    observation: Any
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor


class GraphEnvs(Envs):
    """Training composes `start`, `observe` and `advance`; evaluation calls `reset` and `step`."""

    in_graph = True

    position: Position
    _seed: np.ndarray

    def __init__(self, env: GraphEnv, num_envs: int, seed: int, encode: Any = None) -> None:
        self.env, self.num_envs = env, num_envs
        self.spaces = Spaces(env.observation_space, env.action_space, encode=encode, precise=())
        self.arrays = StepArrays(self.spaces, num_envs)
        self._reset(seed)
        self.fresh_seed = seed

    def start(self, count: int, seed: tf.Tensor) -> Any:
        """The states `[count, ...]` of new episodes."""
        state = map_structure(tf.convert_to_tensor, self.env.reset(count, seed))
        shapes = [tuple(part.shape) for part in leaves_of(state)]
        if not shapes or any(shape[:1] != (count,) or None in shape for shape in shapes):
            raise EnvError(f"reset must return fixed shapes that start with {count}, got {shapes}.")
        return state

    def observe(self, state: Any) -> list[tf.Tensor]:
        layout = self.spaces.observation_layout
        try:
            parts = layout.flatten(self.env.observe(state))
        except UsageError as error:
            raise EnvError(f"The environment broke its own space. {error}") from None
        pairs = zip(layout.leaves, parts, strict=True)
        return [self._checked(leaf.name, part, leaf.shape, leaf.dtype) for leaf, part in pairs]

    def mask(self, observation: Sequence[tf.Tensor]) -> tf.Tensor | None:
        """`[..., mask_size]` booleans from an observation's leaves, if the space has a mask."""
        if not self.spaces.masked:
            return None
        names = self.spaces.observation_layout.names
        return observed_mask(self.spaces, dict(zip(names, observation, strict=True)))

    def advance(
        self, position: Position, action: Sequence[tf.Tensor], fresh: Any, seed: tf.Tensor
    ) -> tuple[Position, Result]:
        """One step; the environments whose episodes end go on from their `fresh` state."""
        outcome = self.env.step(position.state, self.spaces.action_layout.unflatten(action), seed)
        if not isinstance(outcome, tuple) or len(outcome) != 3:
            raise EnvError("An in-graph step must return (state, reward, terminated).")
        state = map_structure(tf.convert_to_tensor, outcome[0])
        if _describe(state) != _describe(fresh):
            raise EnvError(
                f"step returned the state {_describe(state)}, but reset {_describe(fresh)}."
            )
        reward = self._checked("reward", outcome[1], (), tf.float32)
        terminated = self._checked("terminated", outcome[2], (), tf.bool)
        elapsed, limit = position.elapsed + 1, self.env.max_episode_steps
        truncated = elapsed >= limit if limit else tf.zeros_like(terminated)
        done = terminated | truncated

        def restarted(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(done, [-1] + [1] * (len(old.shape) - 1)), new, old)

        position = Position(map_structure(restarted, fresh, state), tf.where(done, 0, elapsed))
        return position, Result(tuple(self.observe(state)), reward, terminated, truncated)

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        self.fresh_seed = None
        self._seed[1] += 1
        leaves = self.spaces.action_layout.leaves
        typed = [np.asarray(part, leaf.dtype) for part, leaf in zip(action, leaves, strict=True)]
        self.position, result, observation, masks = self._step(self.position, typed, self._seed)
        arrays = self.arrays
        targets = [*arrays.next_observation, arrays.reward, arrays.terminated, arrays.truncated]
        targets += [*arrays.observation, arrays.mask, arrays.next_mask]
        for target, part in zip(targets, leaves_of((result, observation, masks)), strict=False):
            target[...] = part.numpy()

    def close(self) -> None:
        """There is nothing to release."""

    @functools.cached_property
    def _step(self) -> Callable[..., Any]:
        def step(position: Position, action: list[tf.Tensor], seed: tf.Tensor) -> Any:
            fresh = self.start(self.num_envs, fold(seed, 0))
            position, result = self.advance(position, action, fresh, fold(seed, 1))
            observation = self.observe(position.state)
            masks = self.mask(observation), self.mask(result.observation)
            return position, result, observation, masks

        return tf.function(step, autograph=False)  # type: ignore[no-any-return]

    @functools.cached_property
    def _start_each(self) -> Callable[[tf.Tensor], Any]:
        def start_each(seeds: tf.Tensor) -> Any:
            # One at a time, so that an episode depends on its own seed alone.
            _, states = scan(lambda _, seed: ((), self.start(1, seed)), (), seeds)
            return map_structure(merge_leading, states)

        is_many = self.num_envs > _MOST_EAGER_STARTS
        return tf.function(start_each, autograph=False) if is_many else start_each

    def _reset(self, seed: int) -> None:
        seeds = [[seed + index, 0] for index in range(self.num_envs)]
        state = self._start_each(tf.constant(seeds, tf.int64))
        self.position = Position(state, tf.zeros([self.num_envs], tf.int32))
        self._seed = np.array([seed, 0], np.int64)
        observation = self.observe(state)
        parts = leaves_of((observation, self.mask(observation)))
        for target, part in zip([*self.arrays.observation, self.arrays.mask], parts, strict=False):
            target[...] = part.numpy()

    def _checked(self, name: str, value: Any, shape: tuple[int, ...], dtype: Any) -> tf.Tensor:
        tensor, expected = tf.convert_to_tensor(value), (self.num_envs, *shape)
        if tuple(tensor.shape) != expected:
            raise EnvError(f"The environment's {name} has shape {tensor.shape}, not {expected}.")
        return tf.cast(tensor, dtype)


def _describe(state: Any) -> Any:
    return map_structure(lambda part: f"{part.dtype.name}{part.shape.as_list()}", state)
