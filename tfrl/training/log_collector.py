"""Feeds an agent minibatches of a log, in the place of an environment."""

from typing import Any

import keras
import numpy as np

from tfrl.agents.base import Agent
from tfrl.configs.agent import OffPolicyConfig
from tfrl.errors import UsageError
from tfrl.logs import Log
from tfrl.logs.view import LogView
from tfrl.models.base import Model
from tfrl.models.parametric import ParametricQNetwork
from tfrl.models.q import QNetwork
from tfrl.replay.log_returns import LogReturns
from tfrl.replay.sources import LogSource
from tfrl.spaces.batch import Batch
from tfrl.training.collector import Collector

_MAX_FITTED_ROWS = 200_000
# A network that starts at zero would take long to reach larger values.
_MAX_SCALED_MEAN = 10


class LogCollector(Collector):
    """`collect` draws the minibatch for the agent's next update.

    The draw depends only on the seed and the number of updates, so a resumed run needs no state.
    """

    num_envs = steps_per_batch = 1

    def __init__(self, agent: Agent[Any, Any], log: Log) -> None:
        config = agent.config
        self._agent, self._view = agent, LogView(log, agent.spaces)
        self._view.require_known_scale()
        self._sarsa = getattr(config, "target", None) == "sarsa"
        # Cloning needs no next state, so it can use every row.
        self._rows = (
            np.arange(len(log)) if config.imitates else self._view.usable_rows(sarsa=self._sarsa)
        )
        if not len(self._rows):
            raise UsageError(f"No step in {log.source} is terminal or has a next state.")
        limit = config.clip_rewards or np.inf
        reward, discount = log.reward.clip(-limit, limit), config.gamma**log.time_gap
        returns = LogReturns.of(reward[self._rows], (discount * ~log.terminated)[self._rows])
        agent.source = LogSource(config, returns)
        if not getattr(agent.model, "has_learned", False):
            _fit_normalizers(agent.model, self._view)
            if _scales_rewards(agent) and getattr(agent, "counts_typical_rewards", False):
                agent.model.value_scale.assign(returns.typical_reward)
            elif _scales_rewards(agent):
                _fit_value_scale(agent.model, returns)
        agent.prepare(self.num_envs)

    def collect(self) -> Batch:
        agent = self._agent
        rng = np.random.default_rng([agent.seed, agent.updates])
        rows = self._rows[rng.integers(len(self._rows), size=agent.config.batch_size)]
        return self._view.batch(rows, gamma=agent.config.gamma, sarsa=self._sarsa)


def _scales_rewards(agent: Agent[Any, Any]) -> bool:
    """The user's own network may be made for the rewards as they are."""
    config = agent.config
    if not isinstance(config, OffPolicyConfig):
        return False
    return bool(config.scale_rewards or not (config.in_reward_units or agent.user_code))


def _fit_value_scale(model: Model, returns: LogReturns) -> None:
    """Has the model learn in units of the returns' spread; a stock Q-network from their mean."""
    scale, head = returns.spread, None
    if isinstance(model, QNetwork | ParametricQNetwork):
        head = getattr(model, "state_head", None) or model.q_head
    if isinstance(head, keras.layers.Dense):
        head.bias.assign(np.full(head.bias.shape, returns.mean / scale))
    else:
        scale = max(scale, abs(returns.mean) / _MAX_SCALED_MEAN)
    model.value_scale.assign(scale)


def _fit_normalizers(model: Model, view: LogView) -> None:
    """Standardises inputs by the log, unless they have statistics already."""
    log = view.log
    model.encoder.fit(view.state(log.states[log.state_index[:: len(log) // _MAX_FITTED_ROWS + 1]]))
