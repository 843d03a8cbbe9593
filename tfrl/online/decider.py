"""Decides for one observation at a time, with weights that no update is changing."""

import collections
import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.errors import DivergedError, UsageError
from tfrl.models.actor import Actor
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.inputs import APPLIED_LOG_PROB, POLICY_SCALE, Arrays, environment_action
from tfrl.online.collector import JournalCollector
from tfrl.online.records import ALLOWED, Fields
from tfrl.spaces.actions import mask_leaves_no_action, require_item_to_choose
from tfrl.training.teacher import Teacher

# Noise is drawn for so many decisions at once.
_NOISE_ROWS = 256


@dataclasses.dataclass(slots=True)
class _Carried:
    """What goes from one decision of an episode to its next. `advice` is a teacher's memory."""

    state: np.ndarray
    advice: np.ndarray | None = None
    normal: np.ndarray | None = None
    decisions: int = 0
    last: str = ""
    time: float = 0.0


class Decider:
    """One thread at a time may call it, except for `read_weights`."""

    def __init__(self, agent: Agent[Any, Any], collector: JournalCollector) -> None:
        self._agent, self._records = agent, collector.records
        self._timeout = collector.config.episode_timeout
        self._spaces, self._noise = agent.spaces, agent.noise
        self._state_size = agent.model.state_size
        self._keeps_draw = isinstance(agent.model, ActorCriticModel) and bool(self._noise.normal)
        self._actor = _CopyingActor(agent, [*agent.extras, *[APPLIED_LOG_PROB] * self._keeps_draw])
        self._epsilon = np.zeros(1, np.float32)
        self._rng = np.random.default_rng([agent.seed, 3, collector.counts()["decisions"]])
        self._drawn: list[tuple[np.ndarray, ...]] = []
        self._teacher, self._decisions = Teacher.of(agent, 1), collector.counts()["decisions"]
        self._extras = collector.extras
        is_smooth = self._noise.carry or self._noise.hold > 1
        self._carries = bool(self._state_size or is_smooth or self._teacher)
        self._episodes: collections.OrderedDict[str, _Carried] = collections.OrderedDict()
        self._by_last: dict[str, str] = {}
        for name, episode in collector.ledger.open.items():
            if episode.memory is not None:
                state = np.array([episode.memory], np.float32)
                self._episodes[name] = _Carried(state, last=episode.last, time=episode.time)
                self._by_last[episode.last] = name
        self.take(*self.read_weights())

    def read_weights(self) -> tuple[list[np.ndarray], float, int]:
        """The arguments of `take`. Only the learner's thread may call it, between updates."""
        steps = self._agent.steps
        return self._actor.weights(), self._agent.epsilon(steps), steps

    def take(self, weights: list[np.ndarray], epsilon: float, steps: int) -> None:
        self._actor.sync(weights)
        self._epsilon[0], self._learned_steps = epsilon, steps

    def decide(self, arrays: Arrays, episode: str | None) -> tuple[Any, Fields, Any]:
        """For checked `arrays`: the action, the decision's record, and what `keep` takes."""
        spaces, mask = self._spaces, arrays.get(ALLOWED)
        if mask is not None and mask_leaves_no_action(spaces, mask).any():
            raise UsageError("The action mask allows no action.")
        require_item_to_choose(spaces, arrays, mask)
        inputs, noise, before, after = [*arrays.values()], self._next_noise(), None, None
        if self._carries:
            self._forget_quiet()
            before = self._episodes.get(episode or "")
            before = before or _Carried(np.zeros((1, self._state_size), np.float32))
            inputs += [before.state] if self._state_size else []
            noise = self._carried_noise(noise, before)
        results = self._actor.act([*inputs, *noise, self._epsilon])
        outputs = dict(zip(self._actor.output_names, results, strict=True))
        is_own, advice = True, None
        if self._teacher and before:
            advised, advice = self._advised(self._teacher, outputs, arrays, before.advice)
            is_own, outputs = advised["log_prob"] == outputs["log_prob"], advised
        record = self._records.fields(arrays) | self._choice(outputs, is_own) | {"episode": episode}
        if before:
            state = outputs.get("state", before.state)
            after = _Carried(state, advice, noise[-1], before.decisions + 1)
            if self._state_size:
                record |= {"state": before.state[0].tolist(), "memory": state[0].tolist()}
        return environment_action(spaces.action_layout, outputs, 0), record, after

    def keep(self, episode: str | None, decision: str, carried: _Carried | None) -> None:
        """Once a decision is in the journal, its episode goes on from it."""
        if episode is None or carried is None:
            return
        if earlier := self._episodes.pop(episode, None):
            del self._by_last[earlier.last]
        carried.last, carried.time = decision, time.time()
        self._episodes[episode], self._by_last[decision] = carried, episode

    def overrule(self, decision: str, action: Any) -> None:
        """Has a memory of the previous action hold what was really done."""
        model = self._agent.model
        if model.remembers_action and decision in self._by_last:
            carried, layout = self._episodes[self._by_last[decision]], self._spaces.action_layout
            vector = np.array([self._records.read_action(action, {})])
            taken = layout.unflatten(self._records.action_leaves(vector))
            carried.state = model.with_action(carried.state, taken).numpy()

    def end(self, decision: str) -> None:
        """Forgets the episode whose latest decision this is."""
        if decision in self._by_last:
            del self._episodes[self._by_last.pop(decision)]

    def _forget_quiet(self) -> None:
        limit = time.time() - self._timeout
        while self._episodes and (oldest := next(iter(self._episodes.values()))).time <= limit:
            self.end(oldest.last)

    def _advised(
        self, teacher: Teacher, outputs: Arrays, arrays: Arrays, memory: np.ndarray | None
    ) -> tuple[Arrays, np.ndarray]:
        self._decisions += 1
        memory = teacher.first_memory(1) if memory is None else memory
        seen = self._records.for_teacher(arrays)
        return teacher.advise(outputs, *seen, memory, self._decisions, self._learned_steps)

    def _next_noise(self) -> tuple[np.ndarray, ...]:
        if not self._drawn:
            noise = self._noise.draw(self._rng, _NOISE_ROWS, 1)
            self._drawn = list(zip(*noise.values(), strict=True)) or [()]
        return self._drawn.pop()

    def _carried_noise(
        self, noise: tuple[np.ndarray, ...], before: _Carried
    ) -> tuple[np.ndarray, ...]:
        if before.normal is None or not self._noise.normal:
            return noise
        if before.decisions % self._noise.hold:
            return (*noise[:-1], before.normal)
        return (*noise[:-1], noise[-1] + np.float32(self._noise.carry) * before.normal)

    def _choice(self, outputs: Arrays, is_own: Any) -> Fields:
        """The action, how likely it was, and what else the update needs of this moment.

        One that is not the policy's own is its teacher's, and has no density.
        """
        records, names = self._records, self._spaces.action_layout.names
        log_prob = float(outputs["log_prob"][0])
        if not math.isfinite(log_prob):
            raise DivergedError("The policy's outputs are not finite for this observation.")
        fields: Fields = {"action": records.action_field([outputs[name] for name in names])}
        if records.is_choice:
            fields["propensity"] = math.exp(log_prob)
        elif is_own:
            applied = float(outputs[APPLIED_LOG_PROB][0]) if self._keeps_draw else log_prob
            fields["log_prob"] = applied - records.log_stretch
        if self._keeps_draw or not (is_own or records.is_choice):
            drawn = records.action_field([outputs[POLICY_SCALE + name] for name in names])
            fields["draw"] = {"action": drawn, "log_prob": log_prob}
        if self._extras:
            fields["extras"] = {name: outputs[name][0].tolist() for name in self._extras}
        return fields


class _CopyingActor(Actor):
    """Acts on the weights of its last `sync`, even where TensorFlow would read the live ones."""

    def __init__(self, agent: Agent[Any, Any], extras: Sequence[str]) -> None:
        options = {"masked": agent.spaces.masked, "eager": agent.config.run_eagerly}
        calls = agent.rollout_length(1)
        super().__init__(agent.model, 1, sample=True, extras=extras, calls=calls, **options)
        self._copies: list[Any] | None = None
        if self.backend == "tf.function" and not self._draws:
            self._function_of_copies = self.stateless().get_concrete_function()
            self._copies, self.act = [], self._act_on_copies

    def sync(self, values: Sequence[np.ndarray] | None = None) -> None:
        super().sync(values)
        if self._copies is not None and values is not None:
            self._copies = [tf.constant(x) for x in values[: len(values) - len(self.outside)]]

    def _act_on_copies(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = self._function_of_copies(*map(tf.constant, inputs), *self._copies or ())
        return [output.numpy() for output in outputs]
