"""A model with losses of its own: it also predicts its next observation and a number from `info`.

The room's heat loss is known to the simulator and shown in `info`, but no sensor measures it.
Predicting it teaches the shared layer about the building, and gives an estimate to go with each
action. Any algorithm that takes this kind of model trains the two heads.
"""

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl.ops.losses import weighted_mean


class Room(gym.Env):
    """Sees the temperatures inside and outside, and heats with up to 4 kW to keep 21 degrees."""

    observation_space = gym.spaces.Box(-30, 60, (2,))
    action_space = gym.spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside, self.outside = self.np_random.uniform([12, -10], [26, 15])
        self.hours = 0
        return np.float32([self.inside, self.outside]), {}

    def step(self, action):
        heat_loss = 0.1 * (self.inside - self.outside)
        self.inside += 0.5 * (float(action[0]) - heat_loss)
        self.hours += 1
        observation, reward = np.float32([self.inside, self.outside]), -abs(self.inside - 21)
        return observation, reward, False, self.hours == 48, {"heat_loss": heat_loss}


class Forecaster(tfrl.ActorCriticModel):
    def __init__(self, spaces):
        super().__init__(spaces)
        self.shared = keras.Sequential([keras.layers.Dense(64, "tanh") for _ in range(2)])
        self.logits, self.value = keras.layers.Dense(self.logits_size), keras.layers.Dense(1)
        # Acting never reaches these two. They are trained and stored all the same.
        self.dynamics, self.heat_loss = keras.layers.Dense(2), keras.layers.Dense(1)

    def call(self, observation):
        features = self.shared(observation)
        return self.logits(features), self.value(features)

    def auxiliary_losses(self, batch):
        features = self.shared(self.encode(batch.observation))
        forecast = self.dynamics(tf.concat([features, self.encode_action(batch.action)], -1))
        errors = {
            "forecast_loss": forecast - self.encode(batch.next_observation),
            "heat_loss_error": self.heat_loss(features) - batch.info["heat_loss"][:, None],
        }
        valid = tf.cast(batch.valid, tf.float32)
        return {
            name: weighted_mean(tf.reduce_mean(tf.square(error), -1), valid)
            for name, error in errors.items()
        }

    def estimate_heat_loss(self, observation):
        return self.heat_loss(self.shared(self.encode(np.float32(observation))))[:, 0].numpy()


def main(steps=40_000, seed=0):
    run = tfrl.train("ppo", Room, model=Forecaster, step_info=["heat_loss"], steps=steps, seed=seed)
    result = tfrl.evaluate(run.agent, Room, episodes=20, seed=1)
    print(f"Mean distance from 21 degrees: {-result.mean / 48:.2f}")
    (estimate,) = run.agent.model.estimate_heat_loss([[21, 1]])
    print(f"Heat loss at 21 inside and 1 outside: {estimate:.2f} kW, and in truth 2.00")


if __name__ == "__main__":
    main()
