"""Deep Q-learning from replay."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrl.agents.common.q_learning import QLearningAgent
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import DQNConfig
from tfrl.errors import UsageError
from tfrl.models.action_parts import boxes_and_choices, chosen_values
from tfrl.models.q import QModel
from tfrl.models.sublayers import sublayers
from tfrl.models.values import ScalarValues
from tfrl.ops import losses
from tfrl.ops.control import Metrics, fold, merge_leading, repeat, scan
from tfrl.optim.shrinkage import shrinkage_loss
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions
from tfrl.replay.sources import Minibatches
from tfrl.spaces.actions import require_only_choices
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure

# Limits on the observations that the target network takes at once.
_MAX_ROWS, _MAX_INPUTS = 4096, 2**17


class DQN(OffPolicyAgent[DQNConfig, QModel], QLearningAgent[DQNConfig]):
    """Regresses `Q(s, a)` on `r + gamma^n max_a' Q_target(s', a')`.

    Mnih et al. 2015, Nature 518. A model of quantiles learns by quantile regression instead:
    Dabney et al. 2018, arXiv:1710.10044. An action of several choices has a branch of values for
    each, and its Q is their mean, so the maximum is taken branch by branch. With `cost_limits`,
    Q is the value of the rewards less the weighted costs.

    Examples:
        >>> agent = tfrl.DQN(tfrl.make_env("CartPole-v1").spaces, dueling=True, prioritized=True)
    """

    config_class = DQNConfig
    takes_memory = True
    # Whether `learn` leaves a hard target alone, so that a burst's steps can share one pass of it.
    shares_target_pass: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        """A class with a `learn` of its own has to declare that anew."""
        super().__init_subclass__(**options)
        if "learn" in vars(cls):
            cls.shares_target_pass = vars(cls).get("shares_target_pass", False)

    def check_spaces(self) -> None:
        require_only_choices(self.spaces, type(self).__name__)

    def derived_settings(self) -> dict[str, Any]:
        # Before a normalising layer, smaller weights compute the same.
        normalizing = keras.layers.LayerNormalization | keras.layers.BatchNormalization
        is_scale_free = any(isinstance(layer, normalizing) for layer in sublayers(self.model))
        shrinks = self.source.is_fixed and self.config.normalize_rewards and not is_scale_free
        return super().derived_settings() | {"shrinkage": float(shrinks)}

    def setup(self, num_envs: int) -> None:
        if self.config.shrinkage and not self.source.returns:
            raise UsageError("shrinkage depends on the size of a log. Give data, or leave it out.")
        OffPolicyAgent.setup(self, num_envs)
        QLearningAgent.setup(self, num_envs)
        chosen = tf.zeros([1, len(self.spaces.mask_counts)], tf.int32)
        self.limits.make_q_critics(self, self._chosen_q, chosen, ScalarValues(), has_target=True)

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        self.copy_target_if_due(knobs)
        if self.config.tau is None:
            self.limits.follow(knobs["_copy_target"])
        return super().update(batch, knobs, seed)

    def penalty(self, quantiles: tf.Tensor, sample: Transitions) -> tf.Tensor | float:
        """A further loss `[B]` on the quantiles `[B, n, K]` of all actions."""
        return 0.0

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        config = self.config
        future = self.bootstrap(
            sample.next_observation, sample.next_action_mask, sample.next_target
        )
        target = sample.reward[:, None] + sample.discount[:, None] * future
        _, chosen = boxes_and_choices(self.spaces, sample.action)
        costs: Metrics = {}
        if self.limits:
            penalty, costs = self._learn_costs(sample, chosen)
            target += penalty[:, None]
        with tf.GradientTape() as tape:
            quantiles = self.model.quantiles(sample.observation, training=True)
            taken = chosen_values(self.spaces, quantiles, chosen)
            error = tf.reduce_mean(target - taken, -1)
            if taken.shape[-1] == 1:
                each = losses.td_loss(error, config.loss, config.td_error_clip)
            else:
                each = losses.quantile_loss(taken, target, config.td_error_clip or 1.0)
            total = loss = tf.reduce_mean((each + self.penalty(quantiles, sample)) * sample.weight)
            if (returns := self.source.returns) and config.shrinkage:
                weights = self.model.trainable_variables
                inputs = self.model.flat_inputs(sample.observation)
                shrinkage = shrinkage_loss(weights, inputs, error, returns.rows)
                total += config.shrinkage * shrinkage
        norm = self.descend(tape, total, knobs)
        q_value = tf.reduce_mean(taken) * self.model.value_scale
        return {"q_loss": loss, "q_value": q_value, "grad_norm": norm} | costs, tf.abs(error)

    def _learn_costs(self, sample: Transitions, chosen: Any) -> tuple[tf.Tensor, Metrics]:
        """A step of the costs' critics. Returns what they add to Q's target `[B]`, and metrics."""
        following = self.target_quantiles(sample.next_observation)
        best = self.best_next(sample.next_observation, sample.next_action_mask, following)
        penalty = self.limits.target_penalty(sample, best)
        metrics = self.limits.learn(sample, chosen, best)
        if self.config.tau is not None:
            self.limits.follow(self.config.tau)
        return penalty, metrics

    def _chosen_q(self, observation: Any, chosen: tf.Tensor, training: bool) -> tf.Tensor:
        quantiles = self.model.quantiles(observation, training)
        return tf.reduce_mean(chosen_values(self.spaces, quantiles, chosen), -1)

    def _gradient_steps(self, due: Minibatches, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Makes the same steps in groups, with one pass of the target network for each group."""
        size = self._group_size()
        if size == 1:
            return super()._gradient_steps(due, knobs, seed)

        def draw(_: Any, number: tf.Tensor) -> tuple[Any, dict[str, Any]]:
            fields = self._draw(due, fold(seed, number))[0].transitions()._asdict()
            return (), {name: part for name, part in fields.items() if part is not None}

        def group(number: tf.Tensor) -> Metrics:
            numbers = number * size + tf.range(size)
            _, drawn = scan(draw, (), numbers)
            target = self.target_quantiles(map_structure(merge_leading, drawn["next_observation"]))
            drawn["next_target"] = tf.reshape(target, [size, -1, *target.shape[1:]])

            def step(row: tf.Tensor) -> Metrics:
                own = map_structure(lambda part: tf.gather(part, row), drawn)
                sample = Transitions(**dict.fromkeys(Transitions._fields) | own)
                return self._learn_sample(sample, knobs, fold(fold(seed, numbers[row]), 0))

            return repeat(step, size)

        return repeat(group, due.count // size)

    def _group_size(self) -> int:
        config = self.config
        if config.tau is not None or not self.shares_target_pass:
            return 1  # A step may change the next one's target.
        if len(self.transforms.each) > 1 or self.optimization.effects.auxiliary:
            return 1  # The user's code sees each minibatch just before its step.
        if self.model.state_size:
            return 1  # The target's memory runs along each minibatch's own sequences.
        inputs = sum(leaf.size for leaf in self.spaces.observation_layout.leaves)
        most = max(1, min(_MAX_ROWS, _MAX_INPUTS // inputs) // config.batch_size)
        return max(size for size in range(1, most + 1) if self.source.draws_ahead % size == 0)
