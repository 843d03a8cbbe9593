"""Collectors make an agent's batches. `EnvCollector` does so by stepping environments."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.configs.limits import cost_limits_of
from tfrl.envs.access import EnvAccess
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError
from tfrl.models.actor import Actor
from tfrl.spaces.batch import Batch
from tfrl.training.rollouts import Finished, RolloutSpec, environment_seed
from tfrl.training.teacher import rollouts_for


class Collector:
    """A source of fixed-size batches. `Trainer` takes one in place of an environment."""

    # What a run's length and its periods count: the learner's "steps" or its "updates".
    unit = "steps"
    num_envs: int
    # How many of that unit a batch is.
    steps_per_batch: int
    # The running total of the time in `collect` that went into stepping environments.
    environment_seconds: float = 0.0
    # The environments that it steps, for `Trainer.env`.
    envs: EnvAccess | None = None
    _finished: tuple[Finished, ...] = ()

    def collect(self) -> Any:
        raise NotImplementedError

    def learn(self, update: Callable[[], None]) -> float:
        """Calls `update` on the last batch. Returns the seconds of any collecting beside it."""
        update()
        return 0.0

    def fuses(self) -> bool:
        """Whether it collects and learns in one compiled call, through `train`."""
        return False

    def train(self, limit: int) -> Iterator[tuple[dict[str, float], bool]]:
        """Makes up to `limit` updates at once; yields each one's metrics, and if it is last."""
        raise NotImplementedError

    def follow_update(self) -> None:
        """Promises that the weights are still those that the agent's last update left."""

    def take_episodes(self) -> list[Finished]:
        """The episodes that ended since the last call."""
        finished, self._finished = self._finished, ()
        return list(finished)

    def metrics(self) -> dict[str, float]:
        """Numbers about the last batch, which are logged with its update's."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from `state_dict`, after the agent has been restored."""

    def _add_episodes(self, start: int, finished: Iterable[Finished]) -> None:
        """Those of a batch that began at the step `start`."""
        self._finished += tuple((start + episode[0], *episode[1:]) for episode in finished)


def prepare_online(agent: Agent[Any, Any], num_envs: int) -> None:
    """Readies `agent` to learn from so many environments."""
    if agent.source.is_fixed:
        raise UsageError(
            "This agent learns from a log. To go on in an environment, give its model to a new "
            "one (model=agent.model), or its run as init_from."
        )
    if agent.num_envs not in (None, num_envs):
        raise UsageError(f"The agent trains on {agent.num_envs} environments, got {num_envs}.")
    agent.prepare(num_envs)


def guess_statistics(agent: Agent[Any, Any], envs: Envs) -> None:
    """Scales the first batch of a new agent by the observations that `envs` start from."""
    names = envs.spaces.observation_layout.names
    if agent.config.normalize_observations:
        agent.model.encoder.guess_statistics(dict(zip(names, envs.arrays.observation, strict=True)))


def rollout_spec(agent: Agent[Any, Any], num_envs: int) -> RolloutSpec:
    """For an agent that learns from `num_envs` environments in all."""
    length = agent.rollout_length(num_envs)
    step_info = tuple(dict.fromkeys(agent.config.step_info))
    costs = tuple(cost_limits_of(agent))
    return RolloutSpec(length, agent.noise, agent.model.state_size, agent.extras, step_info, costs)


def sampling_actor(agent: Agent[Any, Any], batch: int) -> Actor:
    """The actor that `Rollouts` takes, for `batch` environments."""
    return Actor(
        agent.model,
        batch,
        masked=agent.spaces.masked,
        sample=True,
        extras=agent.extras,
        eager=agent.config.run_eagerly,
        calls=agent.rollout_length(agent.num_envs or batch),
    )


def report_restart(reason: str) -> None:
    logging.getLogger("tfrl").warning("The environment's episodes restart, because %s.", reason)


class EnvCollector(Collector):
    """Steps environments in this process, with the fast actor."""

    def __init__(self, agent: Agent[Any, Any], envs: Envs) -> None:
        agent.spaces.require_same(envs.spaces, "the agent", "the environment")
        if agent.spaces.masked != envs.spaces.masked:
            raise UsageError(
                "The agent and the environment differ in masks. Build the agent from env.spaces."
            )
        prepare_online(agent, envs.num_envs)
        self._agent, self.envs, self.num_envs = agent, envs, envs.num_envs
        spec = rollout_spec(agent, envs.num_envs)
        self.steps_per_batch = spec.length * envs.num_envs
        self.actor = sampling_actor(agent, envs.num_envs)
        agent.compiler.return_weights(self.actor.copied)
        self._weights: list[np.ndarray] | None = None
        self._rng = np.random.default_rng([agent.seed, 1, 1])
        make = rollouts_for(agent, envs.num_envs)
        self._rollouts = make(envs, spec, self._rng, environment_seed(agent.seed), agent.steps)
        guess_statistics(agent, envs)

    def collect(self) -> Batch:
        self._sync_actor()
        steps = self._rollouts.steps
        batch, finished = self._rollouts.collect(self.actor, self._agent.epsilon(steps))
        self._add_episodes(steps, finished)
        self.environment_seconds = self._rollouts.environment_seconds
        return batch

    def follow_update(self) -> None:
        self._weights = self._agent.compiler.returned_weights

    def state_dict(self) -> dict[str, Any]:
        return self._rollouts.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "workers" in state:
            self._rollouts.steps = state["steps"]
            self._rng.bit_generator.advance(state["steps"] << 32)  # type: ignore[attr-defined]
            self._rollouts.envs.load_changes(state.get("changes", {}))
            reason: str | None = "they were on Ray workers"
        else:
            reason = self._rollouts.load_state_dict(state)
        if reason:
            report_restart(reason)
            self._rollouts.restart(environment_seed(self._agent.seed, self._rollouts.steps))

    def _sync_actor(self) -> None:
        self.actor.sync(self._weights)
        self._weights = None
