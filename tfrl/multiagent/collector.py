"""Plays games, and makes a batch for each policy that learns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.multiagent.casts import cast_of, most_moves, require_players, sides_of
from tfrl.multiagent.evaluation import mean_return, policy_returns
from tfrl.multiagent.games import Ended, Games
from tfrl.multiagent.pool import Pool
from tfrl.multiagent.seating import Seating
from tfrl.multiagent.streams import Streams
from tfrl.multiagent.team import Team
from tfrl.spaces.batch import Batch
from tfrl.state import State, load_parts
from tfrl.training.collector import Collector, report_restart
from tfrl.training.players import NetworkPlayer, Player
from tfrl.training.rollouts import cut_short, environment_seed


class GameCollector(Collector):
    """A step is one move of a turn-based game, or one action of all agents in a parallel one.

    Args:
        opponent: Plays the policies for which the team has no agent.
        pool: For self-play. In a share of the games, one of its members plays all sides but one.
    """

    def __init__(
        self, team: Team, games: Games, opponent: Any = None, pool: Pool | None = None
    ) -> None:
        self._team, self._games, self._pool = team, games, pool
        self.envs, self.num_envs = games.envs, games.count
        self._length = next(iter(team.learners.values())).rollout_length(games.count)
        self.steps_per_batch = team.steps_per_batch = self._length * games.count
        self._streams: dict[str, Streams] = {}
        self._players = {name: self._make_player(name) for name in team.agents}
        self._stream_of: dict[Player, Streams] = {
            self._players[name]: streams for name, streams in self._streams.items()
        }
        names = {seat: name for name, seats in team.lineup.policies.items() for seat in seats}
        home = [self._players.get(names[seat]) for seat in sorted(names)]
        self._plays = np.array([player is not None for player in home])
        away = []
        if pool or not self._plays.all():
            away = [*cast_of(pool.sparring if pool else opponent, games, sample=True)]
            require_players(games, away, ~self._plays, "The opponent", "Give one with its spaces.")
        self._sides = sides_of(team, home)
        self._learns = self._sides.any(0)
        if pool and len(self._sides) < 2:
            raise UsageError("self_play needs a game of at least two agents.")
        self._seating = Seating(games, home, away)
        # Without random openings, self-play never meets the ones that it would not choose itself.
        self._chance = Seating(games, cast_of("random", games, sample=True), [])
        self._opening_left = np.zeros(games.count, np.int64)
        self._rng = np.random.default_rng([team.seed, 1, 1])
        self._restart(environment_seed(team.seed))

    def collect(self) -> dict[str, Batch | None]:
        try:
            self._play()
        except BaseException as error:
            self._failure: str | None = cut_short(error)
            raise
        self.environment_seconds = self._games.seconds
        return {name: streams.take_batch() for name, streams in self._streams.items()}

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "games": self._games.state_dict(self._failure),
            "is_home": self._seating.is_home.copy(),
            "opening_left": self._opening_left.copy(),
            "recurrent_state": self._seating.memory.copy(),
            "streams": {name: streams.state_dict() for name, streams in self._streams.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state, self._failure = state["rng"], None
        self._seating.is_home[...] = state["is_home"]
        self._opening_left[...] = state["opening_left"]
        self._seating.memory[...] = state["recurrent_state"]
        load_parts(self._streams, state["streams"])
        reason = self._games.load_state_dict(state["games"])
        if reason:
            report_restart(reason)
            self._restart(environment_seed(self._team.seed, self._team.steps))

    def _make_player(self, name: str) -> NetworkPlayer:
        """Also readies the policy's agent to learn, unless it is frozen."""
        agent, seats = self._team.agents[name], self._team.lineup.policies[name]
        learns = name in self._team.learners
        if learns:
            if agent.noise.hold > 1 or agent.noise.carry:
                raise UsageError(
                    "In a game, noise is drawn anew each step. Leave out sde and noise=ou."
                )
            self._streams[name] = Streams(agent, self._games, seats, self._length)
            agent.prepare(self._streams[name].width)
        return NetworkPlayer(
            agent.model,
            self._games.roster.spaces(seats[0]),
            most_moves(self._games, seats),
            sample=True,
            explore=learns,
            extras=agent.extras,
            eager=agent.config.run_eagerly,
            calls=self._length,
        )

    def _play(self) -> None:
        games, seating, steps = self._games, self._seating, self._team.steps
        if self._failure:
            self._restart(environment_seed(self._team.seed, steps))
        for name, agent in self._team.learners.items():
            self._players[name].epsilon = agent.epsilon(steps)
        if self._pool:
            self._pool.seat_opponent()
        seating.begin(self._rng)
        self._chance.begin(self._rng)
        finished = []
        for tick in range(self._length):
            for moves in seating.choose():
                if streams := self._stream_of.get(moves.player):
                    streams.begin(moves)
            if self._opening_left.any():
                self._open_at_random()
            ended = games.step()
            seating.forget_ended()
            for streams in self._streams.values():
                streams.finish(steps + tick * games.count)
            finished += [self._end(episode, tick * games.count) for episode in ended]
        self._add_episodes(steps, finished)

    def _open_at_random(self) -> None:
        """Replaces the chosen actions in games that are in their opening. Nobody learns from it."""
        is_opening = self._opening_left > 0
        list(self._chance.choose(is_opening))
        for streams in self._streams.values():
            streams.discard(is_opening)
        self._opening_left -= is_opening

    def _end(self, ended: Ended, steps: int) -> Any:
        """The episode for the run's log. The game gets its next seating."""
        for streams in self._streams.values():
            streams.require_finished(ended.game)
        is_home = self._seating.is_home[ended.game]
        total = mean_return(ended, is_home & self._learns) or 0.0
        info = ended.info | policy_returns(ended, self._team.lineup.policies, is_home)
        self._seat(ended.game)
        return steps + ended.game + 1, total, ended.length, info

    def _seat(self, game: int) -> None:
        is_home = self._plays
        if self._pool and self._rng.random() < self._pool.config.pool_share:
            is_home = self._sides[self._rng.integers(len(self._sides))]
        self._seating.is_home[game] = is_home
        if self._pool:
            self._opening_left[game] = self._rng.integers(self._pool.config.random_opening + 1)

    def _restart(self, seed: int) -> None:
        self._games.reset(seed)
        self._seating.memory[...], self._failure = 0, None
        for streams in self._streams.values():
            streams.clear()
        for game in range(self.num_envs):
            self._seat(game)
