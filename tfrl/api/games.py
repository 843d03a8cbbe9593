"""`evaluate` in a PettingZoo game."""

from collections.abc import Mapping
from typing import Any

from tfrl.envs.make import MAX_EVALUATION_ENVS
from tfrl.envs.state.parts import Game
from tfrl.multiagent.evaluation import GameEvaluator, GameResult
from tfrl.multiagent.games import Games
from tfrl.multiagent.team import Team
from tfrl.review.arena import open_player


def evaluate_in_game(
    who: Any, game: Any, opponent: Any, options: Mapping[str, Any], play: Mapping[str, Any]
) -> GameResult:
    """`options` go to `Games`, and `play` to `GameEvaluator`. `opponent` may name an export."""
    spaces = who.lineup.roster.kinds[0] if isinstance(who, Team) else getattr(who, "spaces", None)
    count = 1 if isinstance(game, Game) else min(play["episodes"], MAX_EVALUATION_ENVS)
    with Games(game, count, play["seed"], encode=spaces and spaces.encode, **options) as games:
        return GameEvaluator(who, games, opponent=open_player(opponent, "opponent"), **play)()
