"""Scores policies on whole games, by themselves or against an opponent."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.configs.run import MAX_EPISODE_STEPS
from tfrl.envs.infos import Info, InfoTable
from tfrl.errors import UsageError
from tfrl.multiagent.casts import cast_of, require_players, sides_of
from tfrl.multiagent.games import Ended, Games
from tfrl.multiagent.seating import Cast, Seating
from tfrl.multiagent.team import Team
from tfrl.training.evaluation import EvaluationResult

OUTCOMES = ("win", "draw", "loss")


@dataclasses.dataclass(frozen=True)
class GameResult(EvaluationResult):
    """`returns` has each game's mean over the agents that were scored.

    `info` has `return_<policy>` for each of several policies; and against an opponent `win`,
    `draw` and `loss` as 0 or 1.
    """

    @property
    def wins(self) -> int:
        return self._count("win")

    @property
    def draws(self) -> int:
        return self._count("draw")

    @property
    def losses(self) -> int:
        return self._count("loss")

    def _count(self, outcome: str) -> int:
        if outcome not in self.info:
            raise UsageError("Wins, draws and losses need an opponent. Evaluate with opponent=.")
        return int(np.nansum(self.info[outcome]))


class GameEvaluator:
    """Plays `episodes` games when called. Game i is reset with `seed + i`, and sides take turns.

    An opponent always samples: two deterministic players would repeat one game.
    """

    def __init__(
        self,
        who: Any,
        games: Games,
        *,
        opponent: Any = None,
        episodes: int,
        seed: int,
        deterministic: bool = True,
        max_steps: int = MAX_EPISODE_STEPS,
    ) -> None:
        self._games, self.envs = games, games.envs
        self._episodes, self._seed, self._max_steps = episodes, seed, max_steps
        home, sides = self._home_players(who, not deterministic)
        everyone = np.ones((1, len(home)), bool)
        self._has_opponent = opponent is not None
        self._sides = sides if self._has_opponent else everyone
        if self._has_opponent and self._sides.all():
            raise UsageError("An opponent needs a game of at least two agents.")
        away = cast_of(opponent, games, sample=True) if self._has_opponent else []
        require_players(games, home, self._sides.any(0), "The policy", "Give an opponent for it.")
        remedy = "Give one that has its spaces."
        require_players(games, away, ~self._sides.all(0), "The opponent", remedy)
        self._seating = Seating(games, home, away)
        self._policies = who.lineup.policies if isinstance(who, Team) else {}
        self._scored = sides.any(0)  # A frozen policy plays, but its return does not count.

    def __call__(self) -> GameResult:
        rng, width = np.random.default_rng(self._seed), self._games.count
        self._seating.begin(rng)
        returns, lengths, infos = [], [], InfoTable()
        for first in range(0, self._episodes, width):
            for ended in self._play(first, min(width, self._episodes - first)):
                is_home = self._seating.is_home[ended.game]
                returns.append(mean_return(ended, is_home & self._scored) or 0.0)
                lengths.append(ended.length)
                info = ended.info | policy_returns(ended, self._policies, is_home)
                infos.add(first + ended.game, info | self._outcome(ended, is_home))
        return GameResult(np.array(returns), np.array(lengths), info=infos.arrays(self._episodes))

    def _home_players(self, who: Any, sample: bool) -> tuple[Cast, np.ndarray]:
        """The player of each agent when `who` plays it, and the `[sides, agents]` of `who`."""
        cast = cast_of(who, self._games, sample=sample, role="The policy")
        return cast, sides_of(who, cast)

    def _step(self, active: np.ndarray) -> list[Ended]:
        list(self._seating.choose(active))
        return self._games.step(active)

    def _play(self, first: int, count: int) -> list[Ended]:
        games, seating = self._games, self._seating
        games.reset(self._seed + first)
        seating.memory[...] = 0
        seating.is_home[...] = self._sides[(first + np.arange(games.count)) % len(self._sides)]
        active, ended = np.arange(games.count) < count, {}
        for _ in range(self._max_steps):
            for episode in self._step(active):
                ended[episode.game], active[episode.game] = episode, False
            seating.forget_ended()
            if not active.any():
                break
        else:
            logging.getLogger("tfrl").warning(
                "Evaluation cut off games after %d steps. Give the game a time limit.",
                self._max_steps,
            )
        return [ended.get(game) or games.cut(game) for game in range(count)]

    def _outcome(self, ended: Ended, is_home: np.ndarray) -> Info:
        """A side wins if its return is higher than that of every other side."""
        if not self._has_opponent:
            return {}
        rivals = [side for side in self._sides if not (side & is_home).any()]
        rivals.append(~self._sides.any(0))
        theirs = [total for side in rivals if (total := mean_return(ended, side)) is not None]
        ours, best = mean_return(ended, is_home) or 0.0, max(theirs, default=0.0)
        return dict(
            zip(OUTCOMES, map(float, (ours > best, ours == best, ours < best)), strict=True)
        )


def mean_return(ended: Ended, seats: Any) -> float | None:
    """Over those of the `seats` who appeared in the episode, if any did."""
    returns = [total for total in ended.returns[seats].tolist() if total == total]
    return sum(returns) / len(returns) if returns else None


def policy_returns(ended: Ended, policies: Mapping[str, list[int]], is_home: np.ndarray) -> Info:
    """`return_<policy>` for each of several policies that played in the episode."""
    if len(policies) < 2:
        return {}
    totals = {
        f"return_{name}": mean_return(ended, [seat for seat in seats if is_home[seat]])
        for name, seats in policies.items()
    }
    return {name: total for name, total in totals.items() if total is not None}
