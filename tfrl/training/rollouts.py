"""The step loop that the learner's process and remote workers share. No TensorFlow."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.envs.infos import Info
from tfrl.envs.vector import Envs
from tfrl.errors import describe_error
from tfrl.models.inputs import POLICY_SCALE, NoiseSpec
from tfrl.spaces.batch import Batch
from tfrl.training.checks import check_info, check_items, check_steps
from tfrl.training.episodes import EpisodeCounter

# An episode's last step, return and length, and the numbers in its last `info` if there are any.
Finished = tuple[int, float, int, *tuple[Info, ...]]
_SHARED = "something else, such as an evaluation, has reset the same environment"


def environment_seed(seed: int, restart: int = 0) -> int:
    """Far apart for neighbouring seeds, and above the small seeds that people evaluate with."""
    return int(np.random.default_rng([seed, restart]).integers(2**24, 2**30))


def evaluation_seed(seed: int) -> int:
    """Of a run's periodic evaluations. It lies above every `environment_seed`."""
    return environment_seed(seed) + 2**30


def cut_short(error: BaseException) -> str:
    """Why episodes restart after `error`."""
    return f"its last rollout was cut short ({describe_error(error)[:200]})"


@dataclasses.dataclass(frozen=True)
class RolloutSpec:
    """All that the loop needs to know of an agent."""

    length: int
    noise: NoiseSpec
    state_size: int
    extras: tuple[str, ...]
    step_info: tuple[str, ...]
    # Those of its keys that are summed over each episode.
    costs: tuple[str, ...] = ()


class Acting(Protocol):
    """A sampling `Actor`, or its program in a worker."""

    @property
    def output_names(self) -> Sequence[str]: ...

    @property
    def act(self) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]: ...


class Rollouts:
    """Steps `envs` with a policy and writes each step into the arrays of the next batch.

    Attributes:
        steps: Counts on from its first value, by the size of each batch.
        environment_seconds: The running total of time inside `envs.step`.
    """

    def __init__(
        self, envs: Envs, spec: RolloutSpec, rng: np.random.Generator, seed: int, steps: int
    ) -> None:
        self.envs, self._spec, self._rng, self.steps = envs, spec, rng, steps
        self.environment_seconds, self._has_warned = 0.0, False
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Starts new episodes; environment i gets `seed + i`."""
        count = self.envs.num_envs
        self.envs.reset(seed)
        self._failure: str | None = None
        self._seed, self._first_step = seed, self.steps
        self._interruptions = self.envs.interruptions
        self._counter = EpisodeCounter(count, self._spec.costs)
        self._state = np.zeros((count, self._spec.state_size), np.float32)
        self._normal = np.zeros((count, self._spec.noise.normal), np.float32)

    def collect(self, actor: Acting, epsilon: float) -> tuple[Batch, list[Finished]]:
        """The next batch, and the episodes that end in it. Their steps count from its start."""
        try:
            if self.envs.interruptions != self._interruptions:
                self._restart_after_interruption()
            return self._collect(actor, epsilon)
        except BaseException as error:
            self._failure = cut_short(error)
            raise

    def state_dict(self) -> dict[str, Any]:
        """After a `collect` that failed, the state says why its episodes will restart."""
        is_cut = self.envs.interruptions != self._interruptions
        return {
            "rng": self._rng.bit_generator.state,
            "steps": self.steps,
            **{name: array.copy() for name, array in self._carried().items()},
            "environments": self.envs.state_dict(self._failure or (_SHARED if is_cut else None)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> str | None:
        """Goes on from `state_dict`. Returns the reason if the episodes need a `restart`."""
        self._rng.bit_generator.state = state["rng"]
        self.steps, self._failure = state["steps"], None
        for name, array in self._carried().items():
            array[...] = state[name]
        reason = self.envs.load_state_dict(state["environments"])
        self._interruptions = self.envs.interruptions
        return reason

    def _restart_after_interruption(self) -> None:
        if self.steps == self._first_step:
            self.restart(self._seed)
            return
        if not self._has_warned:
            logging.getLogger("tfrl").warning(
                "The training episodes restart, because %s. Give evaluation its own.", _SHARED
            )
        self._has_warned = True
        self.restart(environment_seed(self._seed, self.steps))

    def _collect(self, actor: Acting, epsilon: float) -> tuple[Batch, list[Finished]]:
        spaces, arrays, width = self.envs.spaces, self.envs.arrays, self.envs.num_envs
        length = self._spec.length
        noise = self._draw_noise()
        self.envs.take_infos()
        if tuple(arrays.info) != self._spec.step_info:
            self.envs.record_info(self._spec.step_info)
        epsilons = np.full(width, epsilon, np.float32)
        before = [*arrays.observation, *[arrays.mask] * spaces.masked]
        before += [self._state] if self._state.size else []
        after = [*arrays.next_observation, *[arrays.next_mask] * spaces.masked]
        first_info = len(after)
        after += arrays.info.values()
        after += [arrays.reward, arrays.terminated, arrays.truncated, arrays.valid]
        inputs, results = (
            [np.zeros((length, *array.shape), array.dtype) for array in group]
            for group in (before, after)
        )
        leaves = len(arrays.observation)
        outputs: list[list[np.ndarray]] = []
        try:
            self._run(actor, before, inputs, after, results, noise, epsilons, outputs)
        except Exception:
            # A NaN observation makes a NaN action, and the environment's complaint would mislead.
            current = [part[None] for part in arrays.observation]
            earlier = self.steps + max(len(outputs) - 1, 0) * width
            check_steps(spaces, [current], arrays.reward[None], None, earlier)
            ended = arrays.terminated | arrays.truncated
            check_items(spaces, arrays.observation, arrays.mask if spaces.masked else None, ~ended)
            raise
        *_, reward, terminated, truncated, valid = results
        mask, next_mask = (inputs[leaves], results[leaves]) if spaces.masked else (None, None)
        check_steps(spaces, [results[:leaves], inputs[:leaves]], reward, mask, self.steps)
        check_items(spaces, inputs[:leaves], mask, valid)
        info: dict[str, np.ndarray] = {}
        if arrays.info:
            info = dict(zip(arrays.info, results[first_info:], strict=False))
            check_info(info, self.steps)

        finished: list[Any] = self._counter.count(reward, terminated | truncated, valid)
        # Both are in the order of time, and then of the environments.
        for number, (_, last_info) in enumerate(self.envs.take_infos()):
            if last_info:
                finished[number] += (last_info,)
        finished = self._counter.with_costs(finished, info, terminated | truncated, valid)
        self.steps += length * width
        layout = spaces.observation_layout
        columns = dict(zip(actor.output_names, zip(*outputs, strict=True), strict=True))
        action = [np.array(columns[POLICY_SCALE + name]) for name in spaces.action_layout.names]
        batch = Batch(
            observation=layout.unflatten(inputs[:leaves]),
            action=spaces.action_layout.unflatten(action),
            reward=reward.astype(np.float32),
            next_observation=layout.unflatten(results[:leaves]),
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            log_prob=np.array(columns["log_prob"]),
            action_mask=mask,
            next_action_mask=next_mask,
            state=inputs[-1] if self._state.size else None,
            info=info,
            extras={name: np.array(columns[name]) for name in self._spec.extras},
        )
        return batch, finished

    def _carried(self) -> dict[str, np.ndarray]:
        """What goes on from one rollout to the next, `[num_envs, ...]`."""
        return {
            "recurrent_state": self._state,
            "held_noise": self._normal,
            "episode_returns": self._counter.returns,
            "episode_lengths": self._counter.lengths,
            **self._counter.carried_costs(),
        }

    def _draw_noise(self) -> list[np.ndarray]:
        spec, width = self._spec.noise, self.envs.num_envs
        noise = spec.draw(self._rng, self._spec.length, width)
        if spec.hold > 1:
            for t, drawn in enumerate(noise["normal"], self.steps // width):
                if t % spec.hold and self._normal.any():
                    drawn[...] = self._normal
                self._normal[...] = drawn
        return list(noise.values())

    def _run(
        self,
        actor: Acting,
        before: list[np.ndarray],
        inputs: list[np.ndarray],
        after: list[np.ndarray],
        results: list[np.ndarray],
        noise: list[np.ndarray],
        epsilon: np.ndarray,
        outputs: list[list[np.ndarray]],
    ) -> None:
        """The step loop: copies `before` to `inputs` and `after` to `results` at every step."""
        step, arrays, clock = self.envs.step, self.envs.arrays, time.perf_counter
        act, place, carry = actor.act, actor.output_names.index, self._spec.noise.carry
        action_places = [place(name) for name in self.envs.spaces.action_layout.names]
        copies_before = list(zip(inputs, before, strict=True))
        copies_after = list(zip(results, after, strict=True))
        remembers, seconds = bool(self._state.size), 0.0
        for t, drawn in enumerate(zip(*noise, strict=True)):
            for target, source in copies_before:
                target[t] = source
            if carry:
                drawn[-1][...] += carry * self._normal
            output = act((*before, *drawn, epsilon))
            started = clock()
            step([output[index] for index in action_places])
            seconds += clock() - started
            for target, source in copies_after:
                target[t] = source
            if remembers or carry:
                goes_on = (arrays.valid & ~(arrays.terminated | arrays.truncated))[:, None]
                if remembers:
                    np.multiply(output[place("state")], goes_on, out=self._state)
                if carry:
                    np.multiply(drawn[-1], goes_on, out=self._normal)
            outputs.append(output)
        self.environment_seconds += seconds
