"""Actor-critic with a Double, dueling DQN critic over decoder states."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.sequence import ActorCriticConfig
from tfrl.errors import UsageError
from tfrl.models.weight_names import named_variables
from tfrl.ops.control import Metrics, fold, repeat
from tfrl.ops.distributions import select
from tfrl.ops.losses import policy_gradient_loss
from tfrl.ops.returns import generalized_advantages
from tfrl.optim.rates import CRITIC_RATE, RATE, held_at_zero
from tfrl.programs.compiled import Knobs
from tfrl.state import NamedVariables
from tfrl.text.critic import DecoderReplay, DuelingCritic
from tfrl.text.policy_gradient import PolicyGradientTrainer, Samples
from tfrl.text.protocol import Step
from tfrl.text.rewards import Reward, RewardFunction
from tfrl.text.teacher_forcing import before_end
from tfrl.text.tokens import Padded
from tfrl.text.transitions import double_q_target, make_transitions, with_position


class _Signal(NamedTuple):
    rewards: Any
    true_q: Any
    seed: Any


class ActorCriticTrainer(PolicyGradientTrainer[ActorCriticConfig]):
    """L_RL = -sum_t A_t log p(y_t | s_t), with A from GAE on V(s) = sum_a p(a | s) Q(s, a).

    s is the decoder's features, and the critic Q learns from replayed transitions by Double DQN,
    or from the reward's Q value of every token (Keneshloo et al. 2019, "Deep Reinforcement
    Learning for Sequence-to-Sequence Models"). Its loss does not reach the decoder.

    Args:
        decoder: The Keras model that is trained.
        reward: A function of `(output, reference)`, two lists of ids; or a `Reward`.
        **options: `max_length`, `special`, `seed` and the fields of `ActorCriticConfig`.

    Examples:
        >>> decoder = sequence.AttentionDecoder(7, 7, hidden=8)
        >>> trainer = sequence.ActorCriticTrainer(decoder, sequence.EditDistance(), max_length=4)
    """

    config_class = ActorCriticConfig

    def _take_reward(self, reward: Reward | RewardFunction) -> None:
        super()._take_reward(reward)
        if self.config.true_q and not hasattr(self.reward, "true_q"):
            raise UsageError(
                "true_q needs a reward that scores every next token, as edit distance does."
            )

    def _build(self) -> None:
        super()._build()
        config, tokens = self.config, self.vocabulary_size
        size = self.feature_size + config.position_feature
        self.critic, self.target_critic = (
            DuelingCritic(size, tokens, config.critic_hidden, self.seed) for _ in range(2)
        )
        self.critic_optimizer = keras.optimizers.Adam(config.critic_learning_rate)
        self._guarded_critic = self._guard(
            self.critic_optimizer, self.critic, CRITIC_RATE, "the critic's loss"
        )
        specs = {"state": tf.TensorSpec([size]), "q_target": tf.TensorSpec([tokens])}
        if not config.true_q:
            # Targets are computed when a row is drawn, by the critic as it is then.
            specs = {
                "state": tf.TensorSpec([size]),
                "action": tf.TensorSpec([], tf.int32),
                "reward": tf.TensorSpec([]),
                "next_state": tf.TensorSpec([size]),
                "next_mask": tf.TensorSpec([tokens], tf.bool),
                "done": tf.TensorSpec([], tf.bool),
            }
        self.replay = DecoderReplay(config.buffer_size, specs)
        self.parts |= {
            "critic": NamedVariables.of(named_variables(self.critic)),
            "target_critic": NamedVariables.of(named_variables(self.target_critic)),
            "critic_optimizer": self._guarded_critic,
            "replay": self.replay,
        }

    def _knobs(self, **others: float) -> Knobs:
        is_warming_up = self.updates < self.config.critic_warmup
        return super()._knobs(**others, **held_at_zero(RATE) if is_warming_up else {})

    def _train(self, inputs: Any, targets: Padded) -> Metrics:
        samples = self._explore(inputs, targets)
        true_q = self._true_q(samples) if self.config.true_q else None
        signal = _Signal(samples.rewards, true_q, self._key(stream=1))
        return self._improve(inputs, targets, samples, signal)

    def _true_q(self, samples: Samples) -> np.ndarray:
        q = self.reward.true_q(  # type: ignore[attr-defined]
            samples.outputs, samples.references, self.vocabulary_size, self.special.stop
        )
        return np.asarray(q, np.float32)

    def _policy_loss(self, policy: Step, tokens: tf.Tensor, signal: _Signal) -> tf.Tensor:
        config = self.config
        valid = before_end(tokens, self.special.stop)
        states, probs = tf.stop_gradient(policy.features), tf.exp(tf.stop_gradient(policy.logits))
        if config.position_feature:
            states = with_position(states, self.generator.max_length)
        value_t = tf.where(valid, tf.reduce_sum(probs * self.critic(states), -1), 0.0)
        value_tp1 = tf.pad(value_t[:, 1:], [[0, 0], [0, 1]])
        continues_t = tf.pad(tf.cast(valid[:, 1:], tf.float32), [[0, 0], [0, 1]])
        reward_t, value_t, value_tp1, continues_t = map(
            tf.transpose, (signal.rewards, value_t, value_tp1, continues_t)
        )
        advantage = generalized_advantages(
            reward_t, value_t, value_tp1, config.gamma * continues_t, continues_t, config.gae_lambda
        )
        return policy_gradient_loss(select(policy.logits, tokens), tf.transpose(advantage))

    def _learn_more(
        self, policy: Step, tokens: tf.Tensor, signal: _Signal, knobs: Knobs
    ) -> Metrics:
        transitions = make_transitions(
            policy.features[None],
            tokens[None],
            signal.rewards[None],
            special=self.special,
            max_length=self.generator.max_length,
            position_feature=self.config.position_feature,
            mask=tf.expand_dims(policy.mask, 0),
            true_q=None if signal.true_q is None else signal.true_q[None],
        )
        self.replay.add(transitions._asdict())

        def fit(step: tf.Tensor) -> Metrics:
            rows = self.replay.sample(self.config.critic_batch_size, fold(signal.seed, step))
            return {"critic_loss": self._fit_critic(rows, knobs)}

        return repeat(fit, self.config.gradient_steps)

    @tf.autograph.experimental.do_not_convert
    def _fit_critic(self, rows: dict[str, tf.Tensor], knobs: Knobs) -> tf.Tensor:
        config = self.config
        if config.true_q:
            target = rows["q_target"]
        else:
            q_tp1 = self.critic(rows["next_state"]), self.target_critic(rows["next_state"])
            target = double_q_target(
                rows["reward"], rows["done"], *q_tp1, rows["next_mask"], config.gamma
            )
        with tf.GradientTape() as tape:
            q = self.critic(rows["state"])
            # Squared, not Huber: the same state meets many references, and V needs their mean.
            loss = tf.reduce_mean(
                tf.square(target - (q if config.true_q else select(q, rows["action"])))
            )
        self._guarded_critic.minimize(tape, loss, knobs)
        for slow, fast in zip(self.target_critic.variables, self.critic.variables, strict=True):
            slow.assign_add(config.tau * (fast - slow))
        return loss
