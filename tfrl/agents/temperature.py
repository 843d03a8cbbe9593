"""The weight of the entropy, for the algorithms that maximise it beside the return."""

import math
from typing import TypeVar

import keras
import tensorflow as tf

from tfrl.agents.base import ModelT
from tfrl.agents.critics import CriticsAgent
from tfrl.configs.algorithms import MaxEntropyConfig
from tfrl.programs.compiled import Knobs

ConfigT = TypeVar("ConfigT", bound=MaxEntropyConfig)


class MaxEntropyAgent(CriticsAgent[ConfigT, ModelT]):
    """The temperature alpha descends `log(alpha) (entropy - target)`."""

    def setup_temperature(self) -> None:
        start = math.log(self.config.temperature)
        self.log_temperature = keras.Variable([start], dtype="float32", name="log_temperature")
        self.track({"log_temperature": self.log_temperature}, name="temperature")
        self.temperature_optimizer = self.make_optimizer(
            [self.log_temperature], "the temperature's loss", name="temperature_optimizer"
        )

    def temperature(self) -> tf.Tensor:
        return tf.exp(self.log_temperature[0])

    def temperature_step(self, excess_entropy: tf.Tensor, knobs: Knobs) -> None:
        if self.config.tune_temperature:
            with tf.GradientTape() as tape:
                loss = self.log_temperature[0] * excess_entropy
            self.temperature_optimizer.minimize(tape, loss, knobs)
