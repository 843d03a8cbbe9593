"""A record of what a player saw and did: a uniform sample of its states, and every episode."""

import dataclasses

import numpy as np

from tfrl.models.inputs import Arrays
from tfrl.review.inputs import States
from tfrl.training.players import Player

# Of a larger leaf, such as an image, only the sample is kept.
_MAX_TRACED = 512


@dataclasses.dataclass(frozen=True)
class Trace:
    """One episode, with a row for each of the player's moves.

    Attributes:
        states: Its leaves, with no columns in the large ones.
        payments: The reward, and then each cost, `[T, 1 + costs]`.
    """

    states: States
    action: Arrays
    payments: np.ndarray


class Tape(Player):
    """Acts as `player` does. Whoever steps the environment then calls `keep` and `pay`."""

    def __init__(self, player: Player, sample_size: int, seed: int) -> None:
        super().__init__(player.spaces, player.role)
        self._player, self.state_size = player, player.state_size
        self._size, self._rng = sample_size, np.random.default_rng(seed)
        self.is_recording = False
        self._moves: list[list[np.ndarray]] = []
        self._payments: list[list[np.ndarray]] = []
        # Each state draws a lot, and the lowest lots make the sample.
        self._sample: list[list[np.ndarray]] = []
        self._threshold, self._held = 1.0, 0

    @property
    def has_moved(self) -> bool:
        return bool(self._moves)

    def begin(self, rng: np.random.Generator) -> None:
        self._player.begin(rng)

    def first_state(self, count: int) -> np.ndarray:
        return self._player.first_state(count)

    def act(self, observation: list[np.ndarray], mask: np.ndarray, state: np.ndarray) -> Arrays:
        if self.is_recording:
            self._shown = States([*observation, mask, state]).with_own_memory().arrays
        self._outputs = self._player.act(observation, mask, state)
        return self._outputs

    def keep(self, rows: np.ndarray, where: np.ndarray) -> None:
        """Notes these `rows` of the last `act`. `where [rows, 3]` has episode, seat and time."""
        small = [x[rows] if x[0].size <= _MAX_TRACED else x[rows, :0] for x in self._shown[:-2]]
        action = [self._outputs[name][rows] for name in self.spaces.action_layout.names]
        self._moves.append([where, *small, *action])
        lots = self._rng.random(len(rows))
        if (drawn := lots < self._threshold).any():
            self._sample.append([lots[drawn], *(x[rows[drawn]] for x in self._shown)])
            self._held += int(drawn.sum())
        if self._held > 2 * self._size:
            self._thin()

    def pay(self, where: np.ndarray, payments: np.ndarray) -> None:
        self._payments.append([where, payments])

    def states(self) -> States:
        """At most `sample_size` of all the states, in a random order."""
        self._thin()
        return States(self._sample[0][1:])

    def trace(self, episode: int) -> Trace | None:
        """Of the first seat that the player had in that episode, if it moved."""
        self._moves, self._payments = [_joined(self._moves)], [_joined(self._payments)]
        (where, *columns), (paid_at, paid) = self._moves[0], self._payments[0]
        if not len(seats := where[where[:, 0] == episode, 1]):
            return None
        own, its = ((x[:, :2] == [episode, seats.min()]).all(axis=1) for x in (where, paid_at))
        # In a game, a move also earns what comes until the seat's next one.
        move = np.maximum(np.searchsorted(where[own, 2], paid_at[its, 2], side="right") - 1, 0)
        payments = np.zeros((own.sum(), paid.shape[1]))
        np.add.at(payments, move, paid[its])
        names, rows = self.spaces.action_layout.names, [x[own] for x in columns]
        action = dict(zip(names, rows[-len(names) :], strict=True))
        return Trace(States(rows[: -len(names)]), action, payments)

    def _thin(self) -> None:
        columns = _joined(self._sample)
        lowest = np.argsort(columns[0])[: self._size]
        self._sample, self._held = [[x[lowest] for x in columns]], len(lowest)
        if len(lowest) == self._size:
            self._threshold = float(columns[0][lowest[-1]])


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
