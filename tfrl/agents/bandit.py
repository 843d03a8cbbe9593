"""A contextual bandit, for decisions that stand alone."""

import tensorflow as tf

from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.bandit import BanditConfig
from tfrl.models.bandit import BanditModel, BanditNetwork, CandidateBanditNetwork
from tfrl.models.pointer import without_padding
from tfrl.models.torsos import UserTorso
from tfrl.ops.control import Metrics
from tfrl.ops.distributions import select
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions
from tfrl.spaces.batch import Batch
from tfrl.spaces.features import candidates_leaf

# In deviations of the rewards, above their mean.
_HIGH_REWARD = 2.0
# A penalty that went on growing below so many rewards would keep the first ones from being learned.
_FEW_REWARDS = 1000.0


class Bandit(OffPolicyAgent[BanditConfig, BanditModel]):
    """SquareCB: regresses `Q(s, a)` on the reward, and explores by the gaps between the actions.

    Among K actions, one that is not the best has the chance `1 / (K + g (max Q - Q(s, a)))`. After
    t rewards, `g = greed t^greed_power`. Foster and Rakhlin 2020, arXiv:2002.04926.

    Two priors join the squared error, and fade as `1 / t`: that every action earns much, and that
    the weights are small in proportion to the noise.

    Examples:
        >>> agent = tfrl.Bandit(tfrl.Spaces(gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(4)))
    """

    config_class = BanditConfig
    model_class = BanditModel

    def check_spaces(self) -> None:
        self.spaces.require_discrete("A bandit")

    def default_model(self, torso: UserTorso | None) -> BanditModel:
        offered = candidates_leaf(self.spaces)
        has_candidates = offered is not None and not self.spaces.observation_layout.sets
        network = CandidateBanditNetwork if has_candidates else BanditNetwork
        return network(self.spaces, **self.torso_options(torso))

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        if self.config.optimism and not self.model.has_learned:
            self.model.start_values_at(_HIGH_REWARD)
        self.optimizer = self.make_optimizer(self.model.trainable_variables, "the reward's loss")

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        config, model = self.config, self.model
        seen = model.rewards_seen + tf.reduce_sum(tf.cast(batch.valid, tf.float32))
        greed = config.greed * seen**config.greed_power
        model.rewards_seen.assign(seen)
        model.greed.assign(greed)
        return super().update(batch, knobs, seed) | {"greed": greed}

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        config, model = self.config, self.model
        seen = tf.maximum(model.rewards_seen, 1.0)
        with tf.GradientTape() as tape:
            each = model.q_values(sample.observation, training=True)
            q = select(each, sample.action)
            error = sample.reward - q
            loss = tf.reduce_mean(tf.square(error) * sample.weight)
            noise = tf.stop_gradient(loss) / tf.maximum(seen, _FEW_REWARDS)
            total = loss + config.optimism / seen * self._pessimism(each, sample)
            total += config.shrinkage * noise * self._size_of_kernels()
        norm = self.optimizer.minimize(tape, total, knobs)
        q_value = tf.reduce_mean(q) * model.value_scale
        return {"q_loss": loss, "q_value": q_value, "grad_norm": norm}, tf.abs(error)

    def _pessimism(self, each: tf.Tensor, sample: Transitions) -> tf.Tensor:
        """How far the allowed actions' predictions `[B, n]` lie from a high reward."""
        distance = each - (tf.reduce_mean(sample.reward) + _HIGH_REWARD)
        allowed = without_padding(self.spaces, sample.observation, sample.action_mask)
        if allowed is not None:
            distance = tf.where(allowed, distance, 0.0)
        return tf.reduce_mean(tf.reduce_sum(tf.square(distance), -1))

    def _size_of_kernels(self) -> tf.Tensor:
        kernels = (x for x in self.model.trainable_variables if x.name == "kernel")
        return sum(tf.reduce_sum(tf.square(tf.cast(kernel, tf.float32))) for kernel in kernels)
