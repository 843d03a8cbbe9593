"""A user's module: an environment, a wrapper, a torso and a transform."""

import gymnasium
import keras

import tfrl

gymnasium.register("OwnCounter-v0", "tests.envs.toys:Counter")


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def torso():
    return keras.layers.Dense(3)


class Unchanged(tfrl.Transform):
    def apply(self, batch, seed):
        return batch, {}
