"""Generative adversarial imitation learning."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.agents.ppo import PPO
from tfrl.agents.trpo import TRPO
from tfrl.configs.imitation import GAILConfig
from tfrl.errors import UsageError
from tfrl.logs import Log
from tfrl.logs.demonstrations import expert_steps, has_actions, read_demonstrations
from tfrl.models.discriminator import Discriminator, StepEncoder
from tfrl.models.weight_names import named_weights
from tfrl.ops.control import Metrics, fold, merge_leading, repeat
from tfrl.ops.losses import weighted_mean
from tfrl.optim.rates import DISCRIMINATOR_RATE
from tfrl.programs.compiled import Knobs
from tfrl.replay.ring import zeros_variable
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces

# Parts of an update's seed. The generators number theirs from zero.
_TRAINING, _REPORT = -1, -2
_GENERATORS: dict[str, type[OnPolicyAgent[Any]]] = {"ppo": PPO, "trpo": TRPO}


class GAIL(OnPolicyAgent[GAILConfig]):
    """PPO or TRPO on the reward `r = -log(1 - D)`; D is the chance that a step is the expert's.

    D minimises `-E_expert[log D] - E_policy[log(1 - D)] + gradient_penalty E[|grad logit D|^2]`,
    the last between the two's steps. Ho and Ermon 2016, arXiv:1606.03476.

    A terminated episode goes on for ever in an absorbing state, which D judges like any other: its
    last step earns `r + gamma / (1 - gamma) r(absorbing)`. So neither living nor ending pays in
    itself. Kostrikov et al. 2019, arXiv:1809.02925.

    Args:
        spaces: `env.spaces`.
        demos: Whatever `read_demonstrations` takes or returns. Only training needs it.
        **options: As for `Agent`.

    Examples:
        >>> agent = tfrl.GAIL(tfrl.make_env("CartPole-v1").spaces, demos="log.csv")
    """

    config_class = GAILConfig

    def __init__(self, spaces: Spaces, *, demos: Any = None, **options: Any) -> None:
        super().__init__(spaces, **options)
        kind = _GENERATORS[self.config.generator]
        settings = {name: getattr(self.config, name) for name in kind.config_class.fields()}
        self.generator = kind(spaces, model=self.model, seed=self.seed, **settings)
        # The two share a model, its optimisation and a checkpoint. A subclass's overrides count.
        shared = ("guard", "rates", "effects", "optimizer_pattern", "parts")
        for name in (*shared, "evaluate", "advantages", "joint_loss"):
            setattr(self.generator, name, getattr(self, name))
        self._reward = None
        if demos is not None:
            self._reward = AdversarialReward(self.config, self.spaces, read_demonstrations(demos))

    def check_spaces(self) -> None:
        self.spaces.require_no_sets("GAIL's discriminator")

    def setup(self, num_envs: int) -> None:
        if self._reward is None:
            raise UsageError("GAIL trains only with demonstrations: GAIL(spaces, demos=...).")
        self.generator.setup(num_envs)
        self.optimizer = self.generator.optimizer
        self._reward.setup(self, num_envs)
        self.discriminator = self._reward.discriminator

    def schedules(self, before: int, after: int) -> dict[str, float]:
        self.generator.schedule_steps = self.schedule_steps
        return self.generator.schedules(before, after)

    def learn_from(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        """Swaps the reward first, so that not even its normaliser sees the environment's."""
        assert self._reward is not None
        reward, metrics = self._reward(batch, knobs, seed)
        return super().learn_from(batch.replace(reward=reward), knobs, seed) | metrics

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        return self.generator.update(batch, knobs, seed)


class AdversarialReward:
    """GAIL's reward: a discriminator between the `expert`'s steps and the policy's."""

    def __init__(self, config: GAILConfig, spaces: Spaces, expert: Log) -> None:
        self.config = config
        state_only = config.state_only or not has_actions(expert)
        self._demos = expert_steps(expert, spaces, state_only=state_only)
        self._encoder = StepEncoder(spaces, state_only=state_only)

    def setup(self, agent: Agent[Any, Any], num_envs: int) -> None:
        """Creates the discriminator, as part of the `agent`'s state."""
        config, rows = self.config, self._rows(self._demos)
        self.discriminator = Discriminator(rows.shape[1], config.discriminator_hidden, agent.seed)
        if config.normalize_discriminator:
            self.discriminator.standardize_by(rows.numpy())
        self._optimizer = agent.make_optimizer(
            self.discriminator.trainable_variables,
            "the discriminator's loss",
            name="discriminator_optimizer",
            rate=DISCRIMINATOR_RATE,
        )
        self._expert = tf.Variable(self.discriminator.inputs(rows), trainable=False)
        self._expert_absorbed = self._absorbed(np.float32(self._demos.terminated.mean()))
        # The round's other rollouts, newest first, as `__call__` lays them out.
        earlier = (config.generator_updates - 1) * config.rollout_length * num_envs
        self._earlier = zeros_variable([earlier, self._expert.shape[1] + 2], tf.float32)
        self._place_in_round = zeros_variable([], tf.int64)
        agent.track(named_weights(self.discriminator), name="discriminator")
        agent.track({"rollouts": self._earlier, "place": self._place_in_round}, name="round")

    def __call__(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """Trains the discriminator if that is due; returns the reward `[T, N]` and metrics."""
        steps = batch.map(merge_leading)
        inputs = self.discriminator.inputs(self._rows(steps))
        valid = tf.cast(steps.valid, tf.float32)
        ended = tf.cast(steps.terminated, tf.float32) * valid
        rollout = tf.concat([inputs, valid[:, None], ended[:, None]], -1)
        self._train_discriminator(rollout, knobs, fold(seed, _TRAINING))

        logit, absorbing = self.discriminator(inputs), self._absorbing_logit()
        reward, absorbing_reward = tf.nn.softplus(logit), tf.nn.softplus(absorbing)
        expert = self.discriminator(self._draw(self._expert, fold(seed, _REPORT)))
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
        return tf.reshape(reward, batch.reward.shape), metrics

    def _train_discriminator(self, rollout: tf.Tensor, knobs: Knobs, seed: tf.Tensor) -> None:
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
            expert, drawn = self._draw(self._expert, seeds[0]), self._draw(rollout, seeds[1])
            policy, valid = drawn[:, :-2], drawn[:, -2]
            with tf.GradientTape() as tape:
                logits = tf.split(self.discriminator(tf.concat([expert, policy], 0)), 2)
                loss = self._loss(logits[0], logits[1], valid, absorbed)
                if config.gradient_penalty:
                    slopes = self._squared_slopes(expert, policy, seeds[2])
                    loss += config.gradient_penalty * weighted_mean(slopes, valid)
            rates = {**knobs, DISCRIMINATOR_RATE: config.discriminator_learning_rate}
            return {"grad_norm": self._optimizer.minimize(tape, loss, rates)}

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
