"""GAIL's reward: a discriminator between an expert's steps and the policy's."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.configs.imitation import GAILConfig
from tfrl.errors import UsageError
from tfrl.logs import Log
from tfrl.logs.demonstrations import expert_steps, has_actions
from tfrl.models.discriminator import Discriminator, StepEncoder
from tfrl.models.weight_names import named_weights
from tfrl.ops.control import Metrics, fold, merge_leading, repeat
from tfrl.ops.losses import weighted_mean
from tfrl.replay.ring import zeros_variable
from tfrl.spaces.batch import Batch
from tfrl.transforms.base import Transform


class AdversarialReward(Transform):
    """Replaces the reward with `-log(1 - D)`, and trains D on each round's rollouts. See `GAIL`."""

    def __init__(self, expert: Log | None) -> None:
        self._log = expert

    def setup(self, agent: Any) -> None:
        if self._log is None:
            raise UsageError("GAIL trains only with demonstrations: GAIL(spaces, demos=...).")
        self.config: GAILConfig = agent.config
        config, state_only = self.config, self.config.state_only or not has_actions(self._log)
        demos = expert_steps(self._log, agent.spaces, state_only=state_only)
        self._encoder = StepEncoder(agent.spaces, state_only=state_only)
        rows = self._rows(demos)
        self.discriminator = Discriminator(rows.shape[1], config.discriminator_hidden, agent.seed)
        if config.normalize_discriminator:
            self.discriminator.standardize_by(rows.numpy())
        self._optimizer = agent.make_optimizer(
            self.discriminator.trainable_variables,
            "the discriminator's loss",
            name="discriminator_optimizer",
            rate="discriminator_learning_rate",
        )
        # A constant would be copied into the compiled program. No checkpoint needs this variable.
        expert = tf.Variable(self.discriminator.inputs(rows), trainable=False)
        self._draw_expert = lambda seed: self._draw(expert, seed)
        self._expert_absorbed = self._absorbed(np.float32(demos.terminated.mean()))
        # The round's other rollouts, newest first, as `apply` lays them out.
        earlier = (config.generator_updates - 1) * config.rollout_length * agent.num_envs
        self._earlier = zeros_variable([earlier, expert.shape[1] + 2], tf.float32)
        self._place_in_round = zeros_variable([], tf.int64)
        agent.track(named_weights(self.discriminator), name="discriminator")
        agent.track({"rollouts": self._earlier, "place": self._place_in_round}, name="round")

    def apply(self, batch: Batch, seed: tf.Tensor) -> tuple[Batch, Metrics]:
        steps = batch.map(merge_leading)
        inputs = self.discriminator.inputs(self._rows(steps))
        valid = tf.cast(steps.valid, tf.float32)
        ended = tf.cast(steps.terminated, tf.float32) * valid
        rollout = tf.concat([inputs, valid[:, None], ended[:, None]], -1)
        self._train_discriminator(rollout, fold(seed, 0))

        logit, absorbing = self.discriminator(inputs), self._absorbing_logit()
        reward, absorbing_reward = tf.nn.softplus(logit), tf.nn.softplus(absorbing)
        expert = self.discriminator(self._draw_expert(fold(seed, 1)))
        absorbed = self._absorbed(weighted_mean(ended, valid))
        metrics = {
            "discriminator_loss": self._loss(expert, logit, valid, absorbed),
            "expert_accuracy": tf.reduce_mean(tf.cast(expert > 0, tf.float32)),
            "policy_accuracy": weighted_mean(tf.cast(logit <= 0, tf.float32), valid),
            "learned_reward": weighted_mean(reward, valid),
            "absorbing_reward": absorbing_reward,
            "true_reward": weighted_mean(steps.reward, valid),
        }
        reward = reward * valid + ended * self._afterlife * absorbing_reward
        return batch.replace(reward=tf.reshape(reward, batch.reward.shape)), metrics

    def _train_discriminator(self, rollout: tf.Tensor, seed: tf.Tensor) -> None:
        """At the start of a round, learns from the last `generator_updates` rollouts."""
        config = self.config
        count = config.discriminator_updates
        if config.generator_updates > 1:
            rollout = tf.concat([rollout, self._earlier], 0)
            self._earlier.assign(rollout[: self._earlier.shape[0]])
            place = tf.convert_to_tensor(self._place_in_round)
            count = tf.where(place == 0, count, 0)
            self._place_in_round.assign((place + 1) % config.generator_updates)
        absorbed = self._absorbed(weighted_mean(rollout[:, -1], rollout[:, -2]))

        def step(number: tf.Tensor) -> Metrics:
            seeds = [fold(fold(seed, number), part) for part in range(3)]
            expert, drawn = self._draw_expert(seeds[0]), self._draw(rollout, seeds[1])
            policy, valid = drawn[:, :-2], drawn[:, -2]
            with tf.GradientTape() as tape:
                logits = tf.split(self.discriminator(tf.concat([expert, policy], 0)), 2)
                loss = self._loss(logits[0], logits[1], valid, absorbed)
                if config.gradient_penalty:
                    slopes = self._squared_slopes(expert, policy, seeds[2])
                    loss += config.gradient_penalty * weighted_mean(slopes, valid)
            return {"grad_norm": self._optimizer.minimize(tape, loss)}

        repeat(step, count)

    def _loss(
        self, expert: tf.Tensor, policy: tf.Tensor, valid: tf.Tensor, absorbed: tf.Tensor
    ) -> tf.Tensor:
        """Cross-entropy of logits `[B]`; `absorbed` is the policy's share of absorbing steps."""
        absorbing, share, softplus = self._absorbing_logit(), self._expert_absorbed, tf.nn.softplus
        return (
            (1 - share) * tf.reduce_mean(softplus(-expert))
            + share * softplus(-absorbing)
            + (1 - absorbed) * weighted_mean(softplus(policy), valid)
            + absorbed * softplus(absorbing)
        )

    def _squared_slopes(self, expert: tf.Tensor, policy: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """`|grad logit|^2` at a random point between each pair of inputs, `[B]`."""
        share = tf.random.stateless_uniform([expert.shape[0], 1], seed)
        between = expert + share * (policy - expert)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(between)
            logit = self.discriminator(between)
        return tf.reduce_sum(tf.square(tape.gradient(logit, between)[:, :-1]), -1)

    @property
    def _afterlife(self) -> float:
        """The discounted number of absorbing steps that follow a terminal one."""
        return self.config.gamma / (1 - self.config.gamma)

    def _absorbed(self, ends_per_step: Any) -> Any:
        """The absorbing state's share of all steps, counted as the return counts them."""
        return 1 - 1 / (1 + self._afterlife * ends_per_step)

    def _absorbing_logit(self) -> tf.Tensor:
        return self.discriminator(tf.constant(self.discriminator.absorbing))[0]

    def _rows(self, steps: Batch) -> tf.Tensor:
        return self._encoder(
            steps.observation, steps.action, steps.next_observation, steps.terminated
        )

    def _draw(self, table: Any, seed: tf.Tensor) -> tf.Tensor:
        size = [self.config.discriminator_batch_size]
        return tf.gather(
            table, tf.random.stateless_uniform(size, seed, 0, table.shape[0], tf.int32)
        )
