"""Which player acts for which agent in each game."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.models.inputs import Arrays
from tfrl.multiagent.games import Games
from tfrl.training.players import Player

# The player of each agent, where there is one.
Cast = Sequence[Player | None]


class Moves(NamedTuple):
    """What one player was shown and answered. Each array has a row for each move."""

    player: Player
    game: np.ndarray
    agent: np.ndarray
    observation: list[np.ndarray]
    mask: np.ndarray
    state: np.ndarray
    outputs: Arrays


class Seating:
    """The `home` cast plays where `is_home [games, agents]` is true, and `away` elsewhere.

    Attributes:
        memory: `[games, agents, size]`, the state of recurrent players.
    """

    def __init__(self, games: Games, home: Cast, away: Cast) -> None:
        self._games = games
        self.is_home = np.ones(games.now.acts.shape, bool)
        self._parts = [
            (player, is_home, np.array([each is player for each in cast]))
            for cast, is_home in ((home, True), (away, False))
            for player in dict.fromkeys(filter(None, cast))
        ]
        size = max(player.state_size for player, *_ in self._parts)
        dtype = np.result_type(*(player.first_state(0) for player, *_ in self._parts))
        self.memory = np.zeros((*self.is_home.shape, size), dtype)

    def begin(self, rng: np.random.Generator) -> None:
        for player, *_ in self._parts:
            player.begin(rng)

    def choose(self, active: np.ndarray | None = None) -> Iterator[Moves]:
        """Fills in the games' next actions, with one call of each player that has a move."""
        games, now = self._games, self._games.now
        acts = now.acts if active is None else now.acts & active[:, None]
        for player, is_home, plays in self._parts:
            game, agent = np.nonzero(acts & plays & (self.is_home == is_home))
            if not len(game):
                continue
            kind, rows = games.roster.kind_of[agent[0]], (game, games.slots[agent])
            observation, mask = [leaf[rows] for leaf in now.observation[kind]], now.mask[kind][rows]
            state = self.memory[game, agent, : player.state_size]
            outputs = player.act(observation, mask, state)
            names = player.spaces.action_layout.names
            for name, leaf in zip(names, games.actions.leaves[kind], strict=True):
                leaf[rows] = outputs[name]
            if player.state_size:
                self.memory[game, agent, : player.state_size] = outputs["state"]
            yield Moves(player, game, agent, observation, mask, state, outputs)

    def forget_ended(self) -> None:
        """Clears the memory of the agents that the last step ended."""
        if self.memory.size:
            self.memory[self._games.result.terminated | self._games.result.truncated] = 0
