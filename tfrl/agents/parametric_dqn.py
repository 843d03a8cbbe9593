"""Q-learning over candidates that are described by features."""

from typing import Any

import tensorflow as tf

from tfrl.agents.cql import CQL
from tfrl.configs.offline import ParametricDQNConfig
from tfrl.errors import UsageError
from tfrl.models.parametric import ParametricQModel, ParametricQNetwork
from tfrl.models.torsos import UserTorso
from tfrl.replay.log_returns import LogReturns

_LONG_HORIZON = 20


class ParametricDQN(CQL):
    """Regresses `Q(s, features of a)` on `r + gamma max_c Q_target(s', c)` over the candidates c.

    With `target="sarsa"`, the only next candidate is the one that the log took, so it learns the
    logged policy's values. Gauci et al. 2018, arXiv:1811.00260.

    Examples:
        >>> agent = tfrl.ParametricDQN(tfrl.make_env("CartPole-v1").spaces, hidden=(64,))
    """

    config_class = ParametricDQNConfig
    model_class = ParametricQModel
    takes_memory = False
    config: ParametricDQNConfig

    def derived_settings(self) -> dict[str, Any]:
        derived = super().derived_settings() | {"loss": "mse"}
        # SARSA's targets hold only actions that the log took, and an environment corrects the rest.
        if self.config.penalty is None and (
            self.config.target == "sarsa" or not self.source.returns
        ):
            derived["relative_penalty"] = 0.0
        elif self.config.penalty is None and self._has_long_episodes:
            derived["relative_penalty"] = 0.5
        return derived | ({"loss": "huber", "shrinkage": 0.0} if self._has_long_episodes else {})

    def fit_values(self, returns: LogReturns) -> float:
        return returns.typical_reward if self._has_long_episodes else super().fit_values(returns)

    def penalty_and_unit(self) -> tuple[Any, tf.Tensor | float]:
        returns, relative = self.source.returns, self.config.relative_penalty
        if returns and relative is not None and self._has_long_episodes:
            return relative, returns.typical_reward / tf.convert_to_tensor(self.model.value_scale)
        return super().penalty_and_unit()

    @property
    def _has_long_episodes(self) -> bool:
        """From such a log, the Huber loss in units of a typical reward learns the better policy."""
        return self.source.returns is not None and self.source.returns.horizon > _LONG_HORIZON

    def default_model(self, torso: UserTorso | None) -> ParametricQModel:
        return ParametricQNetwork(self.spaces, **self.torso_options(torso))

    def setup(self, num_envs: int) -> None:
        if self.config.target == "sarsa" and not self.source.is_fixed:
            raise UsageError("target=sarsa follows a log's next actions. Give data, or use max.")
        super().setup(num_envs)
