"""Asks an agent's teacher at each step, and lets it act while the agent cannot yet."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import cloudpickle
import numpy as np

from tfrl.agents.base import Agent
from tfrl.configs.teaching import TAUGHT_DEVIATION
from tfrl.envs.vector import Envs
from tfrl.models.inputs import POLICY_SCALE, Arrays
from tfrl.spaces.actions import to_policy_scale
from tfrl.spaces.batch import Batch
from tfrl.teaching.lessons import label_names
from tfrl.training.players import player_of
from tfrl.training.rollouts import Acting, Finished, Rollouts, RolloutSpec

_PEAK_LOG_DENSITY = -math.log(TAUGHT_DEVIATION * math.sqrt(2 * math.pi))


class Teacher:
    """The teacher of `agent`, for up to `batch` decisions at once.

    Attributes:
        labels: The outputs that `advise` adds, which a batch must hold in its `extras`.
    """

    def __init__(self, agent: Agent[Any, Any], batch: int) -> None:
        self._guidance, self._spaces, self._seed = agent.guidance, agent.spaces, agent.seed
        self._player = player_of(agent.guidance.teacher, agent.spaces, batch, role="The teacher")
        self._player.begin(np.random.default_rng(agent.seed))
        self._model, self.labels = agent.model, label_names(agent.spaces)

    @classmethod
    def of(cls, agent: Agent[Any, Any], batch: int) -> Self | None:
        return None if agent.guidance.teacher is None else cls(agent, batch)

    def first_memory(self, count: int) -> np.ndarray:
        """`[count, size]`, at an episode's start. Setting a row to 0 clears it."""
        return self._player.first_state(count)

    def advise(
        self,
        outputs: Mapping[str, np.ndarray],
        observation: list[np.ndarray],
        mask: np.ndarray,
        memory: np.ndarray,
        steps: int,
        learned_steps: int | None = None,
    ) -> tuple[Arrays, np.ndarray]:
        """A sampling actor's `outputs [B, ...]` with the labels, and the teacher's next memory.

        In the rows where it is the teacher's turn, they hold its action. `steps` counts the
        decisions so far, and `learned_steps` those before the actor took its weights.
        """
        learned_steps = steps if learned_steps is None else learned_steps
        labels, action, memory = self._ask(observation, mask, memory, learned_steps)
        outputs = {**outputs, **labels}
        if share := self._guidance.teacher_share(learned_steps):
            is_turn = np.random.default_rng([self._seed, 3, steps]).random(len(mask)) < share
            scaled = list(labels.values())
            for name, own in self.as_outputs(action, scaled, "probs" in outputs).items():
                rows = is_turn.reshape(-1, *[1] * (outputs[name].ndim - 1))
                outputs[name] = np.where(rows, own, outputs[name]).astype(outputs[name].dtype)
            if self._model.remembers_action:
                layout = self._spaces.action_layout
                taken = layout.unflatten([outputs[POLICY_SCALE + name] for name in layout.names])
                outputs["state"] = self._model.with_action(outputs["state"], taken).numpy()
        return outputs, memory

    def label(
        self, observation: list[np.ndarray], mask: np.ndarray, memory: np.ndarray, steps: int
    ) -> tuple[Arrays, np.ndarray]:
        """Only the labels and the next memory, for steps that were decided elsewhere."""
        labels, _, memory = self._ask(observation, mask, memory, steps)
        return labels, memory

    def stored(self, memory: np.ndarray) -> np.ndarray:
        """`memory` as a checkpoint can hold it. Of a rule with `reset`, that is its attributes."""
        if memory.dtype != object:
            return memory.copy()
        attributes = [vars(rule) if callable(rule) else None for rule in memory[:, 0]]
        return np.frombuffer(cloudpickle.dumps(attributes), np.uint8)

    def restored(self, stored: np.ndarray) -> np.ndarray:
        """The reverse of `stored`."""
        if stored.dtype != np.uint8:
            return np.array(stored)
        each = cloudpickle.loads(stored.tobytes())
        memory = self.first_memory(len(each))
        for row, attributes in zip(memory, each, strict=True):
            if attributes is not None:
                row[0] = copy.deepcopy(self._guidance.teacher)
                vars(row[0]).update(attributes)
        return memory

    def as_outputs(
        self, action: Sequence[np.ndarray], scaled: Sequence[np.ndarray], with_probs: bool
    ) -> dict[str, Any]:
        """What an actor would give that has the teacher's action for its most likely one."""
        layout = self._spaces.action_layout
        outputs: dict[str, Any] = dict(zip(layout.names, action, strict=True))
        outputs |= {POLICY_SCALE + name: x for name, x in zip(layout.names, scaled, strict=True)}
        # So a clone's probability ratio is at most about 1, however many numbers an action has.
        outputs["log_prob"] = _PEAK_LOG_DENSITY * sum(x.size for x in layout.leaves if x.is_box)
        if with_probs:
            outputs["probs"] = scaled[0][:, None] == np.arange(self._spaces.mask_size)
        return outputs

    def _ask(
        self, observation: list[np.ndarray], mask: np.ndarray, memory: np.ndarray, steps: int
    ) -> tuple[Arrays, list[np.ndarray], np.ndarray]:
        """The labels, the action's leaves and the next memory. Zeros, once labels are of no use."""
        layout = self._spaces.action_layout
        action = scaled = layout.zeros(len(mask))
        if self._guidance.needs_labels(steps):
            advice = self._player.act(observation, mask, memory)
            action, memory = (
                [advice[k] for k in layout.names],
                np.array(advice.get("state", memory)),
            )
            scaled = layout.flatten(to_policy_scale(self._spaces, layout.unflatten(action)))
        pairs = zip(self.labels, scaled, strict=True)
        return {name: part.astype(np.float32) for name, part in pairs}, action, memory


class TaughtRollouts(Rollouts):
    """Rollouts in which a `teacher` labels each step, and takes some."""

    def __init__(self, teacher: Teacher, envs: Envs, spec: RolloutSpec, *others: Any) -> None:
        self._teacher = teacher
        extras = (*spec.extras, *teacher.labels)
        super().__init__(envs, dataclasses.replace(spec, extras=extras), *others)

    def restart(self, seed: int) -> None:
        super().restart(seed)
        self._memory = self._teacher.first_memory(self.envs.num_envs)

    def collect(self, actor: Acting, epsilon: float) -> tuple[Batch, list[Finished]]:
        self._actor, self._first, self._decided = actor, self.steps, self.steps
        advised = _Advised([*actor.output_names, *self._teacher.labels], self._act)
        collected = super().collect(advised, epsilon)
        self._forget_ended_episodes()
        return collected

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"teacher_memory": self._teacher.stored(self._memory)}

    def load_state_dict(self, state: Mapping[str, Any]) -> str | None:
        self._memory = self._teacher.restored(state["teacher_memory"])
        return super().load_state_dict(state)

    def _act(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._decided > self._first:
            self._forget_ended_episodes()
        arrays, count = self.envs.arrays, self.envs.num_envs
        mask = arrays.mask if self.envs.spaces.masked else np.zeros((count, 0), bool)
        outputs = dict(zip(self._actor.output_names, self._actor.act(inputs), strict=True))
        outputs, self._memory = self._teacher.advise(
            outputs, arrays.observation, mask, self._memory, self._decided, self._first
        )
        self._decided += count
        return list(outputs.values())

    def _forget_ended_episodes(self) -> None:
        arrays = self.envs.arrays
        self._memory[~arrays.valid | arrays.terminated | arrays.truncated] = 0


def rollouts_for(agent: Agent[Any, Any], num_envs: int) -> Callable[..., Rollouts]:
    """What makes the agent's step loop, from the arguments of `Rollouts`."""
    teacher = Teacher.of(agent, num_envs)
    return Rollouts if teacher is None else functools.partial(TaughtRollouts, teacher)


@dataclasses.dataclass(frozen=True)
class _Advised:
    output_names: Sequence[str]
    act: Any
