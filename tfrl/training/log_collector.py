"""Feeds an agent minibatches of a log, in the place of an environment."""

from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.configs.sizes import LARGE
from tfrl.errors import UsageError
from tfrl.logs import Log
from tfrl.logs.view import LogView
from tfrl.replay.log_returns import LogReturns
from tfrl.replay.sources import LogSource
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.training.collector import Collector

_MAX_FITTED_ROWS = 200_000


class LogSteps(LogSource):
    """The steps of a `log` that an agent with this `config` can learn from, as its source."""

    def __init__(self, log: Log, spaces: Spaces, config: Any) -> None:
        self._config = config = config.sized(LARGE)
        self._view = LogView(log, spaces, step_info=config.step_info)
        self._view.require_known_scale()
        self._sarsa = getattr(config, "target", None) == "sarsa"
        # Cloning needs no next state, so it can use every row.
        self._rows = rows = (
            np.arange(len(log)) if config.imitates else self._view.usable_rows(sarsa=self._sarsa)
        )
        if not len(rows):
            raise UsageError(f"No step in {log.source} is terminal or has a next state.")
        limit = config.clip_rewards or np.inf
        reward, discount = log.reward.clip(-limit, limit), config.gamma**log.time_gap
        returns = LogReturns.of(reward[rows], (discount * ~log.terminated)[rows])
        states = log.states[log.state_index[:: len(log) // _MAX_FITTED_ROWS + 1]]
        super().__init__(returns, self._view.state(states))

    def draw(self, rng: np.random.Generator) -> Batch:
        rows = self._rows[rng.integers(len(self._rows), size=self._config.batch_size)]
        return self._view.batch(rows, gamma=self._config.gamma, sarsa=self._sarsa)


class LogCollector(Collector):
    """`collect` draws the next minibatch for an agent whose source is `LogSteps`.

    The draw depends only on the seed and the number of updates, so a resumed run needs no state.
    """

    num_envs = steps_per_batch = 1

    def __init__(self, agent: Agent[Any, Any]) -> None:
        assert isinstance(agent.source, LogSteps)
        self._agent, self._steps = agent, agent.source
        agent.prepare(self.num_envs)

    def collect(self) -> Batch:
        return self._steps.draw(np.random.default_rng([self._agent.seed, self._agent.updates]))
