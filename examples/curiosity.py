"""Curiosity as a transform: random network distillation, for PPO and DQN alike.

A predictor learns to match a fixed random network on the states that the agent visits. Its error
stays large on states that are new, and is paid as a bonus. Burda et al. 2019, arXiv:1810.12894.
"""

import keras
import tensorflow as tf

import tfrl
from tfrl.ops.control import merge_leading
from tfrl.ops.losses import weighted_mean


def network(*widths):
    hidden = [keras.layers.Dense(width, "relu") for width in widths[:-1]]
    return keras.Sequential([*hidden, keras.layers.Dense(widths[-1])])


class Curiosity(tfrl.Transform):
    """Adds `bonus` times the predictor's error, as a multiple of its mean error so far."""

    def __init__(self, bonus=1.0, learning_rate=3e-3):
        self.bonus, self.learning_rate = bonus, learning_rate

    def setup(self, agent):
        # tfrl stores these attributes' weights in its checkpoints.
        self.target, self.predictor = network(64, 64, 16), network(64, 64, 16)
        self.mean_error, self.count = tf.Variable(0.0), tf.Variable(0.0)
        self.encode = agent.model.encode
        self.error(agent.model.example_observation(1))
        self.optimizer = agent.make_optimizer(
            self.predictor.trainable_variables, "the predictor's loss", rate=self.learning_rate
        )

    def error(self, observation):
        parts = keras.tree.flatten(self.encode(observation))
        inputs = tf.concat([tf.reshape(part, [part.shape[0], -1]) for part in parts], -1)
        return tf.reduce_mean(tf.square(self.predictor(inputs) - self.target(inputs)), -1)

    def apply(self, batch, seed):
        steps = batch.map(merge_leading)
        with tf.GradientTape() as tape:
            error = self.error(steps.next_observation)
            loss = weighted_mean(error, tf.cast(steps.valid, tf.float32))
        self.optimizer.minimize(tape, loss)
        self.mean_error.assign_add((loss - self.mean_error) / self.count.assign_add(1.0))
        bonus = tf.reshape(tf.math.divide_no_nan(error, self.mean_error), batch.reward.shape)
        return batch.replace(reward=batch.reward + self.bonus * bonus), {"novelty": loss}


def main(algorithm="ppo", steps=300_000, seed=0):
    options = {"steps": steps, "seed": seed, "preset": "none"}
    for name, transforms in (("Without curiosity", []), ("With curiosity", [Curiosity()])):
        run = tfrl.train(algorithm, "MountainCar-v0", transforms=transforms, **options)
        result = tfrl.evaluate(run.agent, "MountainCar-v0", episodes=100, seed=10_000)
        print(f"{name}: {result.mean:.1f}")


if __name__ == "__main__":
    main()
