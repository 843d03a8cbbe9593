"""What `SAC` does for Discrete actions."""

import functools
from typing import Any

import tensorflow as tf

from tfrl.agents.common.critics import MaxEntropyAgent
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import SACConfig
from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.discrete_critics import DiscreteCriticsNetwork
from tfrl.models.torsos import UserTorso
from tfrl.models.values import ScalarValues
from tfrl.ops.control import Metrics
from tfrl.ops.distributions import Categorical, select
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions


class DiscreteSoftAgent(MaxEntropyAgent[SACConfig, ActorCriticModel]):
    """SAC with sums over the allowed actions in place of samples.

    With `V(s) = sum_a pi(a|s) (mean_i Q_i(s, a) - alpha log pi(a|s))`, critics learn
    `r + gamma V'(s')` and the policy ascends V. Christodoulou 2019, arXiv:1910.07207. The paper
    takes the lowest Q, which keeps a policy from what it has seldom tried (Zhou et al. 2022,
    arXiv:2209.10081). Its target of 98% of the largest entropy leaves a policy nearly random.
    """

    def default_model(self, torso: UserTorso | None) -> ActorCriticModel:
        options = self.torso_options(torso) | self.memory_options()
        return DiscreteCriticsNetwork(self.spaces, critics=self.config.critics, **options)

    def configure_model(self) -> None:
        self.model.require_q_critic("With Discrete actions, SAC")
        if self.config.random_warmup and self.model.has_learned:
            raise UsageError(
                "With Discrete actions, SAC warms up by its own policy, which is random only "
                "while it is new. Set random_warmup=false."
            )

    def setup(self, num_envs: int) -> None:
        OffPolicyAgent.setup(self, num_envs)
        critics = functools.partial(self.model.each_critic, self.model.example_observation(1))
        self.target = self.make_target(self.setup_optimizers(critics))
        self.setup_temperature()
        chances = tf.zeros([1, self.spaces.mask_size])
        self.limits.make_q_critics(
            self, self._first_expected_q, chances, ScalarValues(), has_target=True
        )

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        model, temperature = self.model, self.temperature()

        with self.target.active():
            next_q = model.each_critic(sample.next_observation)
        next_policy = self._policy(sample.next_observation, sample.next_action_mask)
        next_value = _expected_q(next_policy, next_q) + temperature * next_policy.entropy()
        with tf.GradientTape() as tape:
            q = model.each_critic(sample.observation, training=True)
            taken = select(q, sample.action[None])
        metrics, error = self.descend_td_error(
            tape, taken, ScalarValues(), sample, next_value, knobs
        )
        chosen = tf.one_hot(sample.action, self.spaces.mask_size)
        metrics |= self.limits.learn(sample, chosen, next_policy.probs)
        self.target.follow(self.config.tau)
        self.limits.follow(self.config.tau)

        # The values from before the critics' step save a pass through each of them.
        with tf.GradientTape() as tape:
            policy = self._policy(sample.observation, sample.action_mask)
            value = self.limits.penalized(_expected_q(policy, q), sample.observation, policy.probs)
            loss = -tf.reduce_mean(value + temperature * policy.entropy())
        norm = self.actor_optimizer.minimize(tape, loss, knobs)

        entropy = tf.reduce_mean(policy.entropy())
        self.temperature_step(entropy - self.choice_entropy_target(policy, knobs), knobs)
        metrics |= {"actor_loss": loss, "actor_grad_norm": norm, "entropy": entropy}
        return metrics | self.temperature_metrics(temperature), error

    def _first_expected_q(self, observation: Any, chances: tf.Tensor, training: bool) -> tf.Tensor:
        """`[B]`, the first critic's mean over actions that have these `chances [B, n]`."""
        return tf.reduce_sum(chances * self.model.each_critic(observation, training)[0], -1)

    def _policy(self, observation: tf.Tensor, mask: tf.Tensor | None) -> Categorical:
        return self.model.policy_and_critic(observation, mask)[0].parts[0]  # type: ignore[return-value]


def _expected_q(policy: Categorical, q: tf.Tensor) -> tf.Tensor:
    """`[B]`, from every critic's `q [critics, B, n]`."""
    return tf.reduce_sum(policy.probs * tf.reduce_mean(q, 0), -1)
