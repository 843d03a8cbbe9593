"""Collects the next batch while the agent learns from this one."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.envs.vector import Envs
from tfrl.spaces.batch import Batch
from tfrl.spaces.columns import batch_of, columns_of
from tfrl.training.collector import EnvCollector
from tfrl.training.rollouts import Finished


class _Ahead(NamedTuple):
    batch: Batch
    finished: list[Finished]


class OverlappingCollector(EnvCollector):
    """Stays one batch ahead of its agent, so each batch comes from weights that are one update old.

    The lag is the same whichever side is faster, and checkpoints hold the waiting batch, so a run
    repeats and resumes exactly. Environments stay in the calling thread, which some simulators
    need, and the update moves to another. Nothing runs between updates, when callbacks do.
    """

    def __init__(self, agent: Agent[Any, Any], envs: Envs) -> None:
        super().__init__(agent, envs)
        self._learner = ThreadPoolExecutor(1, "tfrl-update")
        self._ahead: _Ahead | None = None
        self._error: Exception | None = None
        self._has_compiled = False

    def collect(self) -> Batch:
        ahead, error = self._ahead, self._error
        self._ahead = self._error = None
        if error is not None:
            raise error
        if ahead is None:
            return super().collect()
        self._add_episodes(self._rollouts.steps - self.steps_per_batch, ahead.finished)
        return ahead.batch

    def learn(self, update: Callable[[], None]) -> float:
        self._sync_actor()
        # Only LiteRT acts on a copy of the weights. Any other backend would read them mid-update.
        if not self.actor.copied:
            return super().learn(update)
        epsilon = self._agent.epsilon(self._rollouts.steps)
        if not self._has_compiled:
            # Tracing needs this thread's device scope and Keras settings.
            update()
            self._has_compiled = True
            return self._collect_ahead(epsilon)
        updating = self._learner.submit(self._on_agents_device, update)
        try:
            seconds = self._collect_ahead(epsilon)
        finally:
            wait([updating])
        updating.result()
        return seconds

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self._ahead is None:
            return state
        batch, finished = self._ahead
        ahead = {"columns": columns_of(self._agent.spaces, batch), "finished": finished}
        ahead |= {name: getattr(batch, name) for name in ("log_prob", "state", "extras")}
        # Any other collector goes on from the steps that the agent has seen.
        return state | {"steps": state["steps"] - self.steps_per_batch, "ahead": ahead}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._ahead = self._error = None
        if (ahead := state.get("ahead")) is None:
            return super().load_state_dict(state)
        super().load_state_dict({**state, "steps": state["steps"] + self.steps_per_batch})
        others = {name: ahead[name] for name in ("log_prob", "state", "extras")}
        batch = batch_of(self._agent.spaces, ahead["columns"]).replace(**others)
        self._ahead = _Ahead(batch, [tuple(episode) for episode in ahead["finished"]])
        return None

    def _on_agents_device(self, update: Callable[[], None]) -> None:
        """The caller's device scope does not reach the other thread."""
        with tf.device(self._agent.optimization.guard.culprit.device):
            update()

    def _collect_ahead(self, epsilon: float) -> float:
        started = time.perf_counter()
        try:
            self._ahead = _Ahead(*self._rollouts.collect(self.actor, epsilon))
        except Exception as error:
            # It belongs to the next batch. This update is first logged and saved like any other.
            self._error = error
        self.environment_seconds = self._rollouts.environment_seconds
        return time.perf_counter() - started


def overlaps(agent: Agent[Any, Any]) -> bool:
    """Whether the agent's settings ask for it. A teacher's turns follow the agent's own count."""
    return bool(getattr(agent.config, "overlap", False)) and agent.guidance.teacher is None
