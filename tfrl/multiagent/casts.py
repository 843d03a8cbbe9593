"""From what the user hands in to the player of each agent, and to the sides of a game."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.multiagent.games import Games
from tfrl.multiagent.seating import Cast
from tfrl.multiagent.team import Team
from tfrl.origins import origin_of
from tfrl.training.players import FunctionPlayer, Player, is_function, player_of

OPPONENT = "The opponent"


def cast_of(who: Any, games: Games, *, sample: bool, role: str = OPPONENT) -> Cast:
    """A player for each agent that `who` can play.

    `who` is a team, an agent, a model, a `Policy`, a function or "random".
    """
    roster = games.roster
    cast: list[Player | None] = [None] * len(roster.agents)
    groups: list[tuple[Any, list[int]]]
    if isinstance(who, Team):
        who.lineup.roster.require_same(roster, "the team")
        groups = [(agent, who.lineup.policies[name]) for name, agent in who.agents.items()]
    elif seats := [i for i, agent in enumerate(roster.agents) if str(agent) in _plays(who)]:
        groups = [(who, seats)]
    else:
        groups = [(who, seats) for seats in roster.by_kind()]
    misfit = None
    for one, seats in groups:
        spaces = roster.spaces(seats[0])
        try:
            (getattr(one, "spaces", None) or spaces).require_same(spaces, "the policy", "the game")
        except UsageError as error:
            misfit = error
            continue
        if role == OPPONENT and is_function(one):
            # A checkpoint cannot hold copies of the user's object, so all games share it.
            one = FunctionPlayer(one, spaces, role)
        player = player_of(one, spaces, most_moves(games, seats), sample=sample, role=role)
        for seat in seats:
            cast[seat] = player
    if misfit and not any(cast):
        raise misfit
    return cast


def most_moves(games: Games, seats: Collection[int]) -> int:
    """How many of the `seats` can act at once, over all games."""
    return games.count * (1 if games.roster.takes_turns else len(seats))


def sides_of(who: Any, cast: Cast) -> np.ndarray:
    """`[sides, agents]`: the agents that `who` plays in one game against an opponent.

    One policy out of a team plays all of its agents at once. Any other single player takes each
    agent that it can play in turn.
    """
    if isinstance(who, Team):
        return seat_masks(who.lineup.sides(who.learners), len(cast))
    seats = [seat for seat, player in enumerate(cast) if player]
    is_one_side = _plays(who) and not all(cast)
    return seat_masks([seats] if is_one_side else [[seat] for seat in seats], len(cast))


def seat_masks(groups: Sequence[Sequence[int]], count: int) -> np.ndarray:
    """`[groups, count]`: true for the agents in each group."""
    return np.array([np.isin(range(count), group) for group in groups])


def require_players(games: Games, cast: Cast, needed: Any, who: str, remedy: str) -> None:
    for seat in np.flatnonzero(needed).tolist():
        if cast[seat] is None:
            raise UsageError(f"{who} cannot play {games.roster.agents[seat]}. {remedy}")


def _plays(who: Any) -> Collection[str]:
    """The agents that one policy of a team was trained for."""
    return origin_of(who).get("plays", ()) if isinstance(who, Agent) else ()
