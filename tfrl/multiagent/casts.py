"""From what the user hands in to the player of each agent, and to the sides of a game."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.models.base import Model
from tfrl.multiagent.games import Games
from tfrl.multiagent.players import FunctionPlayer, NetworkPlayer, Player, PolicyPlayer
from tfrl.multiagent.seating import Cast
from tfrl.multiagent.team import Team
from tfrl.origins import origin_of
from tfrl.spaces.description import Spaces


def cast_of(who: Any, games: Games, *, sample: bool) -> Cast:
    """A player for each agent that `who` can play.

    `who` is a team, an agent, a model, a `Policy`, `f(observation, mask)` or "random".
    """
    roster = games.roster
    cast: list[Player | None] = [None] * len(roster.agents)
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
        player = _player(one, spaces, most_moves(games, seats), sample)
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

    A team with frozen policies has its learners as its one side. Of several policies, each is a
    side. A single policy takes each agent that it can play in turn.
    """
    groups = [[seat] for seat, player in enumerate(cast) if player]
    if _plays(who) and not all(cast):
        groups = [[seat for (seat,) in groups]]
    elif isinstance(who, Team) and len(who.lineup.policies) > 1:
        groups = [who.lineup.policies[name] for name in who.learners]
        if len(groups) < len(who.lineup.policies):
            groups = [[seat for group in groups for seat in group]]
    return np.array([np.isin(range(len(cast)), group) for group in groups])


def require_players(games: Games, cast: Cast, needed: Any, who: str, remedy: str) -> None:
    for seat in np.flatnonzero(needed).tolist():
        if cast[seat] is None:
            raise UsageError(f"{who} cannot play {games.roster.agents[seat]}. {remedy}")


def _plays(who: Any) -> Collection[str]:
    """The agents that one policy of a team was trained for."""
    return origin_of(who).get("plays", ()) if isinstance(who, Agent) else ()


def _player(who: Any, spaces: Spaces, batch: int, sample: bool) -> Player:
    if isinstance(who, Agent | Model):
        model, eager = (
            (who.model, who.config.run_eagerly) if isinstance(who, Agent) else (who, False)
        )
        return NetworkPlayer(model, spaces, batch, sample=sample, explore=False, eager=eager)
    if hasattr(who, "can_sample"):
        return PolicyPlayer(who, spaces, sample)
    if callable(who):
        return FunctionPlayer(who, spaces)
    if isinstance(who, str) and who == "random":
        return Player(spaces)
    raise UsageError(
        'A player is "random", a run, an agent, a tfrl.Policy or a function of an observation and '
        f"a mask; got {who!r:.60}."
    )
