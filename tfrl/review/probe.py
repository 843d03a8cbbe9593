"""Asks a policy what it would do in visited states, with some of their inputs changed."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from tfrl.errors import UsageError
from tfrl.models.inputs import Arrays
from tfrl.review.inputs import Input, Names, Output, States, describe, find, label_of
from tfrl.training.players import Player

BATCH = 250
# By the number of inputs that vary: the points along each, and the states that are averaged.
_POINTS, _STATES = {1: 25, 2: 16}, {1: 250, 2: 60}
_MAX_CATEGORIES = 12
_BAND = (0.1, 0.9)
# Rounding may tip a few close choices.
_UNREPEATED = 0.002


@dataclasses.dataclass(frozen=True)
class Response:
    """The action as one or two inputs vary, while the others keep the values of visited states.

    Every array has an axis for each of `inputs`.

    Attributes:
        values: For each input, the values that were tried: numbers in its own units, or text.
        visits: The share of the visited states that lie nearest to each point.
        mean: For each number of the action, its mean over the states.
        low, high: Its 10th and 90th percentiles.
        shares: For each choice in the action, the share of the states that get each value. The
            values that the policy takes most often come first.
    """

    inputs: tuple[str, ...]
    values: tuple[np.ndarray, ...]
    visits: np.ndarray
    mean: dict[str, np.ndarray]
    low: dict[str, np.ndarray]
    high: dict[str, np.ndarray]
    shares: dict[str, dict[str, np.ndarray]]


class Probe:
    """`player` takes `BATCH` rows at a time. `states` are in a random order.

    Attributes:
        actions: What `act` gives for the unchanged states.
    """

    def __init__(self, player: Player, states: States, names: Names) -> None:
        self._player, self.states = player, states
        self.inputs, self.outputs = describe(player.spaces, bool(player.state_size), names)
        player.begin(np.random.default_rng(0))
        self.actions = self.act(states)

    def is_repeatable(self) -> bool:
        """Whether an action follows from its state: not from chance, nor from earlier calls."""
        again = self.act(self.states.take(slice(None, None, -1)))[::-1]
        tolerance = 1e-3 * np.ptp(self.actions, axis=0)
        return bool(np.mean(np.abs(again - self.actions) > tolerance) < _UNREPEATED)

    def answer(self, states: States) -> Arrays:
        """The action's leaves `[N, ...]`."""
        names, parts = self._player.spaces.action_layout.names, []
        for first in range(0, states.count, BATCH):
            batch = states.take(slice(first, first + BATCH)).with_own_memory()
            *observation, mask, memory = batch.arrays
            parts.append(self._player.act(observation, mask, memory))
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def act(self, states: States) -> np.ndarray:
        """The action's parts `[N, A]`, in the order of `outputs`."""
        action = self.answer(states)
        return np.stack([output.read(action) for output in self.outputs], axis=1)

    def response(self, names: Sequence[str]) -> Response:
        if len(names) not in _POINTS or len(set(names)) < len(names):
            raise UsageError(f"Name one input or two different ones, got {list(names)}.")
        chosen = [find(self.inputs, name) for name in names]
        grids = [self._grid(item, _POINTS[len(names)]) for item in chosen]
        base, actions = self.states.take(slice(_STATES[len(names)])), []
        for point in itertools.product(*grids):
            states = base
            for item, value in zip(chosen, point, strict=True):
                states = item.replaced(states, value)
            actions.append(self.act(states))
        shape = tuple(map(len, grids))
        taken = np.reshape(actions, (*shape, base.count, -1))
        parts = list(zip(self.outputs, np.moveaxis(taken, -1, 0), strict=True))
        numbers = {output.name: x for output, x in parts if output.labels is None}
        low, high = ({k: np.quantile(x, q, axis=-1) for k, x in numbers.items()} for q in _BAND)
        return Response(
            tuple(names),
            tuple(map(_shown, chosen, grids)),
            self._visits(chosen, grids),
            {name: x.mean(axis=-1) for name, x in numbers.items()},
            low,
            high,
            {
                output.name: self._shares(output, x)
                for output, x in parts
                if output.labels is not None
            },
        )

    def _shares(self, output: Output, choices: np.ndarray) -> dict[str, np.ndarray]:
        usual, counts = np.unique(self.actions[:, self.outputs.index(output)], return_counts=True)
        values = [*usual[np.argsort(-counts, kind="stable")], *np.setdiff1d(choices, usual)]
        return {label_of(output, x): (choices == x).mean(axis=-1) for x in values}

    def _grid(self, item: Input, points: int) -> np.ndarray:
        if not item.is_single:
            raise UsageError(f"{item.name} has many values at once, so no curve can follow it.")
        values = item.numbers(self.states)
        values = values[~np.isnan(values)]
        if not len(values):
            raise UsageError(f"{item.name} is missing in every one of these states.")
        distinct, counts = np.unique(values, return_counts=True)
        if item.labels is not None:
            return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]])
        if len(distinct) <= points:
            return distinct
        ends = np.quantile(values, [0.005, 0.995], method="nearest")
        low, high = ends if np.ptp(ends) else distinct[[0, -1]]
        grid = np.linspace(low, high, points)
        return np.unique(grid if (distinct % 1).any() else grid.round())

    def _visits(self, chosen: list[Input], grids: list[np.ndarray]) -> np.ndarray:
        visits, nearest = np.zeros(tuple(map(len, grids))), []
        counts = np.ones(self.states.count, bool)
        for item, grid in zip(chosen, grids, strict=True):
            values = item.numbers(self.states)
            counts &= ~np.isnan(values) if item.labels is None else np.isin(values, grid)
            nearest.append(np.searchsorted((grid[1:] + grid[:-1]) / 2, values))
        np.add.at(visits, tuple(nearest), counts / self.states.count)
        return visits


def _shown(item: Input, grid: np.ndarray) -> np.ndarray:
    return grid if item.labels is None else np.array([label_of(item, x) for x in grid])
