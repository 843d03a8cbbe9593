"""The advantages of the costs in `cost_limits`, for an agent that learns from rollouts."""

from typing import Any

import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.ops import losses
from tfrl.ops.control import Metrics
from tfrl.spaces.batch import Batch


class CostAdvantages:
    """Estimates them as the agent does the reward's, with each cost's critic in place of its own.

    Without limits it does nothing.
    """

    def __init__(self, agent: OnPolicyAgent[Any]) -> None:
        self._agent, self._limits = agent, agent.limits
        # Each critic's own memory at the end of the last rollout.
        self._memories: dict[str, tf.Variable] = {}

    def setup(self) -> None:
        """Makes the critics, within the agent's own `setup`."""
        if not self._limits:
            return
        agent, model = self._agent, self._agent.model
        observation = model.example_observation(1)
        self._limits.make_critics(agent, lambda mode: model.run_all_layers(observation, mode)[1])
        if model.state_size:
            empty = tf.zeros([agent.num_envs, model.state_size])
            for critic in self._limits.critics:
                self._memories[critic.name] = tf.Variable(empty, trainable=False)
            agent.track(self._memories, name="cost_memories")

    def estimate(self, batch: Batch) -> dict[str, tf.Tensor]:
        """The `extras` `[T, N]` that `blend` and `fit` need in a part of this rollout."""
        extras: dict[str, tf.Tensor] = {}
        for critic in self._limits.critics:
            own = batch.replace(reward=critic.reward(batch))
            if (memory := self._memories.get(critic.name)) is not None:
                goes_on = tf.reduce_any(batch.state[0] != 0, -1, keepdims=True)
                first = tf.where(goes_on, memory, 0.0)[None]
                # The later rows still give each step its previous action.
                own = own.replace(state=tf.concat([first, batch.state[1:]], 0))
            with critic.active():
                now = self._agent.evaluate(own)
                advantage = self._agent.advantages(own, now)
            extras |= {f"advantage/{critic.name}": advantage}
            extras |= {f"target/{critic.name}": now.value + advantage}
            if memory is not None:
                after = now.state * tf.cast(batch.continues, tf.float32)[..., None]
                extras[f"state/{critic.name}"] = tf.concat([own.state[:1], after[:-1]], 0)
                memory.assign(after[-1])
        return extras

    def blend(self, advantage: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The reward's `advantage`, with the costs'."""
        return self._limits.blend(advantage, lambda x: batch.extras[f"advantage/{x.name}"])

    def fit(self, batch: Batch, weight: tf.Tensor, skip: Any) -> Metrics:
        """One gradient step of each critic."""
        metrics: Metrics = {}
        for critic in self._limits.critics:
            own = batch.replace(state=batch.extras.get(f"state/{critic.name}"))
            with tf.GradientTape() as tape, critic.active():
                error = self._agent.evaluate(own).value - batch.extras[f"target/{critic.name}"]
                loss = losses.weighted_mean(tf.square(error), weight)
            metrics |= critic.descend(tape, loss, skip)
        return metrics
