"""Noise, bias and delay between an environment and the player that reads it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfrl.models.inputs import Arrays
from tfrl.review.inputs import Input, States
from tfrl.training.players import Player


@dataclasses.dataclass(frozen=True)
class Fault:
    """`kind` is "noise", "bias" or "delay". `amounts` has a size for some sensors, by position.

    For noise that is its deviation, in the sensor's own units like a bias; for a delay, steps.
    """

    kind: str
    amounts: dict[int, float]


def sensors_among(inputs: Sequence[Input]) -> list[Input]:
    """The inputs that measure something: the real numbers of a Box, outside images and sets."""
    return [
        x
        for x in inputs
        if x.is_single and x.labels is None and x.leaf and x.leaf.space.dtype.kind == "f"
    ]


class Sensors(Player):
    """Shows `player` the observation as `fault` changes it. Masks and rewards stay true.

    Its state is the player's, a mark that the episode has begun, and the latest true readings.
    """

    fault: Fault | None = None

    def __init__(self, player: Player, sensors: Sequence[Input], longest_delay: int) -> None:
        super().__init__(player.spaces, player.role)
        self._player, self.inputs, self._depth = player, sensors, longest_delay
        self.state_size = player.state_size + 1 + longest_delay * len(sensors)

    def begin(self, rng: np.random.Generator) -> None:
        # A stream of its own, so that noise does not change what a player or an opponent draws.
        self.rng = rng.spawn(1)[0]
        self._player.begin(rng)

    def first_state(self, count: int) -> np.ndarray:
        dtype = np.result_type(self._player.first_state(0), np.float64)
        return np.zeros((count, self.state_size), dtype)

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        own, has_begun, past = np.split(state, np.cumsum([self._player.state_size, 1]), axis=1)
        if self.fault:
            observation = [leaf.copy() for leaf in observation]
            true = np.stack([x.read(States(observation)) for x in self.inputs], axis=1)
            # Until an episode is older than the delay, a late sensor repeats its first reading.
            shape = (len(true), self._depth, len(self.inputs))
            earlier = np.where(has_begun[..., None] != 0, past.reshape(shape), true[:, None])
            history = np.concatenate([true[:, None], earlier], axis=1).astype(np.float64)
            self._disturb(self.fault, observation, history)
            past = history[:, :-1].reshape(past.shape)
        outputs = self._player.act(observation, mask, own)
        parts = [outputs.get("state", own), np.ones_like(has_begun), past]
        return outputs | {"state": np.hstack(parts)}

    def _disturb(self, fault: Fault, observation: list[np.ndarray], history: np.ndarray) -> None:
        for position, amount in fault.amounts.items():
            sensor, true = self.inputs[position], history[:, 0, position]
            if fault.kind == "delay":
                reading = history[:, int(amount), position]
            else:
                assert sensor.leaf
                error = self.rng.normal(0, amount, len(true)) if fault.kind == "noise" else amount
                # A reading stays within the space's bounds, unless the true one is outside them.
                low, high = (
                    x[sensor.index] for x in (sensor.leaf.space.low, sensor.leaf.space.high)
                )
                reading = np.clip(true + error, np.minimum(low, true), np.maximum(high, true))
            sensor.write(States(observation), reading)
