"""Plays the same episodes again and again, in an environment or a game: recorded, or disturbed."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.multiagent.casts import cast_of, require_players, seat_masks, sides_of
from tfrl.multiagent.evaluation import GameEvaluator
from tfrl.multiagent.games import Ended, Games
from tfrl.multiagent.seating import Cast, Moves
from tfrl.multiagent.team import Team
from tfrl.review.arena import Arena, open_player
from tfrl.review.inputs import Names, describe
from tfrl.review.probe import BATCH, Probe
from tfrl.review.sensors import Fault, Sensors, sensors_among
from tfrl.review.tape import Tape
from tfrl.training.evaluation import EvaluationResult, Evaluator
from tfrl.training.players import Player, player_of

SAMPLE_SIZE = 2000
# What a stage calls a player that is not one of a team's policies.
ONLY = "policy"


@dataclasses.dataclass(frozen=True)
class Seat:
    """One policy on a stage. `sensors` acts for it, through `tape`."""

    who: Any
    tape: Tape
    sensors: Sensors


class Turn(NamedTuple):
    agent: str
    action: int
    is_own: bool


class Stage:
    """`who` in an arena. Episode i is reset with `seed + i`, and `cleanup` closes what is opened.

    `side_by_side` lets a plain function play several episodes at once.

    Attributes:
        seats: By the name of each policy that learned, in a team; otherwise there is one.
        sides: In a game, the groups of agents that `who` plays, as in `Lineup.sides`.
        turns: In a game of turns and of single choices, each recorded episode's moves.
        watch: Is told at each step what share of the episodes has ended.
    """

    def __init__(
        self,
        who: Any,
        arena: Arena,
        episodes: int,
        seed: int,
        cleanup: contextlib.ExitStack,
        *,
        role: str = "The policy",
        longest_delay: int = 0,
        side_by_side: bool = False,
    ) -> None:
        self.who, self.role, self.seed, self.side_by_side = who, role, seed, side_by_side
        self.arena, self._delay = arena, longest_delay
        self.seats: dict[str, Seat] = {}
        self.sides: list[list[int]] | None = None
        self.turns: dict[int, list[Turn]] = collections.defaultdict(list)
        self.is_recording = False
        self.watch: Callable[[float], None] = lambda share: None
        envs = arena.make_envs(who, episodes, seed, cleanup, side_by_side=side_by_side)
        play: Any = {"episodes": episodes, "seed": seed, "max_steps": arena.max_steps}
        self._evaluator: Callable[[], EvaluationResult]
        if isinstance(envs, Games):
            opponent = open_player(arena.opponent, "opponent")
            self._evaluator = _InGame(self, envs, opponent=opponent, **play)
        else:
            seat = self.seat(ONLY, who, player_of(who, envs.spaces, envs.num_envs, role=role))
            self._evaluator = _Alone(self, seat, envs, cost_limits=arena.cost_limits, **play)

    def arena_for_baseline(self) -> Arena:
        """The same arena. In a game, its player takes the place of `who`, on the same sides."""
        return dataclasses.replace(self.arena, sides=self.sides, team=self.who)

    def seat(self, name: str, who: Any, player: Player) -> Seat:
        tape = Tape(player, SAMPLE_SIZE, self.seed)
        sensors = sensors_among(describe(player.spaces, False, None)[0])
        self.seats[name] = Seat(who, tape, Sensors(tape, sensors, self._delay))
        return self.seats[name]

    def play(
        self, faults: Mapping[str, Fault] | None = None, *, record: bool = False
    ) -> EvaluationResult:
        """`faults` are by seat. Only one play may `record`."""
        self.is_recording = record
        for name, seat in self.seats.items():
            seat.tape.is_recording, seat.sensors.fault = record, (faults or {}).get(name)
        return self._evaluator()

    def chosen_seat(self, name: str | None, names: Names) -> str:
        """The seat that the user named, or the only one. A mistake in `names` is refused too."""
        if name is None and len(self.seats) == 1:
            (name,) = self.seats
        if name not in self.seats:
            raise UsageError(f"The policies are {', '.join(self.seats)}. Name one with policy=.")
        describe(self.seats[name].tape.spaces, False, names)
        return name

    def probe(self, name: str, names: Names) -> Probe:
        """For one seat, on the states that it met in the recorded play."""
        seat = self.seats[name]
        if not seat.tape.has_moved:
            raise UsageError(f"{name} never moved in these episodes. Play more of them.")
        return Probe(player_of(seat.who, seat.tape.spaces, BATCH), seat.tape.states(), names)


class _Alone(Evaluator):
    def __init__(self, stage: Stage, seat: Seat, envs: Any, **options: Any) -> None:
        super().__init__(seat.sensors, envs, **options)
        self._stage, self._tape = stage, seat.tape

    def _play(self, seed: int, count: int) -> tuple[np.ndarray, ...]:
        self._first, self._count, self._time = seed - self._seed, count, 0
        return super()._play(seed, count)

    def _step(self, output: Mapping[str, np.ndarray], active: np.ndarray) -> None:
        rows, arrays = np.flatnonzero(active), self.envs.arrays
        self._stage.watch((self._first + self._count - len(rows)) / self._episodes)
        if not self._stage.is_recording:
            return super()._step(output, active)
        where = _where(self._first + rows, 0, self._time)
        self._tape.keep(rows, where)
        super()._step(output, active)
        payments = [arrays.reward, *(arrays.info[key] for key in self._limits)]
        self._tape.pay(where, np.stack(payments, axis=1)[rows])
        self._time += 1


class _InGame(GameEvaluator):
    def __init__(self, stage: Stage, games: Games, **options: Any) -> None:
        self._stage = stage
        super().__init__(stage.who, games, **options)

    def _home_players(self, who: Any, sample: bool) -> tuple[Cast, np.ndarray]:
        stage, games, arena = self._stage, self._games, self._stage.arena
        cast = list(cast_of(who, games, sample=sample, role=stage.role))
        sides = sides_of(who, cast) if arena.sides is None else seat_masks(arena.sides, len(cast))
        stage.sides = [np.flatnonzero(side).tolist() for side in sides]
        is_own = np.logical_or.reduce(sides)
        require_players(games, cast, is_own, stage.role, "Give one that plays the policy's agents.")
        if arena.team is not None and arena.opponent is None and not is_own.all():
            frozen = cast_of(open_player(arena.team), games, sample=sample, role="The policy")
            cast = [cast[i] if is_own[i] else frozen[i] for i in range(len(cast))]
        own = np.flatnonzero(is_own).tolist()
        groups = {
            ONLY + f" {index + 1}" * bool(index): (who, [i for i in own if cast[i] is one])
            for index, one in enumerate(dict.fromkeys(cast[i] for i in own))
        }
        if isinstance(who, Team):
            groups = {
                name: (one, places)
                for name, one in who.agents.items()
                if (places := [i for i in who.lineup.policies[name] if is_own[i]])
            }
        self._tapes = {}
        for name, (one, places) in groups.items():
            seat = stage.seat(name, one, cast[places[0]])  # type: ignore[arg-type]
            self._tapes[seat.sensors] = seat.tape, np.isin(range(len(cast)), places)
            for place in places:
                cast[place] = seat.sensors
        return cast, sides

    def _play(self, first: int, count: int) -> list[Ended]:
        self._first, self._count, self._time = first, count, 0
        return super()._play(first, count)

    def _step(self, active: np.ndarray) -> list[Ended]:
        self._stage.watch((self._first + self._count - active.sum()) / self._episodes)
        if not self._stage.is_recording:
            return super()._step(active)
        for moves in self._seating.choose(active):
            if self._games.roster.takes_turns and moves.player.spaces.is_discrete:
                self._note_turns(moves)
            if isinstance(moves.player, Sensors):
                where = _where(self._first + moves.game, moves.agent, self._time)
                self._tapes[moves.player][0].keep(np.arange(len(where)), where)
        ended = self._games.step(active)
        for tape, plays in self._tapes.values():
            game, agent = np.nonzero(active[:, None] & self._seating.is_home & plays)
            reward = self._games.result.reward[game, agent]
            tape.pay(_where(self._first + game, agent, self._time), reward[:, None])
        self._time += 1
        return ended

    def _note_turns(self, moves: Moves) -> None:
        for game, agent, action in zip(
            moves.game, moves.agent, moves.outputs["action"], strict=True
        ):
            name, is_own = str(self._games.roster.agents[agent]), self._seating.is_home[game, agent]
            self._stage.turns[self._first + game].append(Turn(name, int(action), bool(is_own)))


def _where(episode: np.ndarray, seat: Any, time: int) -> np.ndarray:
    return np.stack(np.broadcast_arrays(episode, seat, time), axis=1)
