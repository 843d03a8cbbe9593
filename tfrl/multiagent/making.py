"""From an instance, a function or `module:function` to PettingZoo games. No TensorFlow."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrl.envs.copies import copy_of
from tfrl.envs.factory import Factory, call_with, find_wrapper
from tfrl.envs.state import edits
from tfrl.envs.state.parts import Game, find_parts
from tfrl.errors import UsageError, import_user_code


def game_factory(game: Any, kwargs: Mapping[str, Any] | None, wrappers: Sequence[Any]) -> Factory:
    """Of an instance, it makes copies."""
    if isinstance(game, str) and ":" in game:
        game = import_user_code(game, "game")
    if isinstance(game, Game):
        if kwargs:
            raise UsageError("env_kwargs cannot change a game that is already built.")
        make = functools.partial(faithful_game_copy, game)
    elif callable(game):
        make = functools.partial(call_with, game, dict(kwargs or {}))
    else:
        raise _not_a_game(game)
    layers = list(map(find_wrapper, wrappers))
    return Factory(functools.partial(_wrapped, make, layers), isinstance(game, Game))


def faithful_game_copy(game: Any) -> Any:
    """Refuses a game whose own way of pickling drops or changes plain data."""
    copy = copy_of(game)
    ours, theirs = (edits.fingerprints(find_parts(each)) for each in (game, copy))
    if lost := [name for name, value in ours.items() if theirs.get(name) != value]:
        raise UsageError(
            f"The game cannot be copied (its copy differs in {lost[0]}). Give a function that "
            "makes one."
        )
    return copy


def _wrapped(make: Callable[[], Any], wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    game = make()
    for wrapper in wrappers if isinstance(game, Game) else ():
        try:
            game = wrapper(game)
        except Exception as error:
            name = getattr(wrapper, "__name__", wrapper)
            raise UsageError(f"The wrapper {name} cannot wrap this game ({error!r}).") from error
    if not isinstance(game, Game):
        raise _not_a_game(game)
    return game


def _not_a_game(value: Any) -> UsageError:
    return UsageError(
        "central_critic, self_play, policies, frozen, opponent, env=module:function and a run from "
        "a game need a PettingZoo game: an AECEnv or a ParallelEnv, or a function that makes one; "
        f"got {value!r:.60}. With one agent, leave them out: its critic already sees the whole "
        "observation. A command then takes a Gymnasium id, module:Id or module:Class."
    )
