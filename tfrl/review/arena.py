"""Who plays, and where: a player from its name, and an environment from a run."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tfrl.configs.limits import cost_limits_of, read_cost_limits
from tfrl.configs.run import MAX_EPISODE_STEPS, EnvConfig
from tfrl.configs.team import CUSTOM
from tfrl.envs.factory import is_game
from tfrl.envs.make import MAX_EVALUATION_ENVS, evaluation_envs
from tfrl.envs.state.parts import Game
from tfrl.envs.vector import Envs
from tfrl.errors import GameGivenError, UsageError, suggest
from tfrl.multiagent.games import Games
from tfrl.multiagent.team import Team
from tfrl.runs.build import load_player
from tfrl.runs.directory import RunDirectory
from tfrl.runs.plan import Plan
from tfrl.serving.policy import Policy
from tfrl.training.players import may_hide_memory, spaces_known_to

PLAYERS = "a run, an export, module:function or random"


@dataclasses.dataclass(frozen=True)
class Arena:
    """An environment or a game, and how episodes in it are scored.

    Attributes:
        options: `env_backend`, `env_kwargs` and `wrappers`, as `make_env` takes them.
        encode: For a player without spaces of its own, such as a function.
        sides: For a baseline in a game: the policy's sides, each a list of agents' indices. The
            baseline plays these, and is scored on them.
        team: That policy, or its run's folder. Without an opponent, it plays the other agents.
    """

    env: Any
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    opponent: Any = None
    cost_limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    encode: Any = None
    max_steps: int = MAX_EPISODE_STEPS
    sides: Sequence[Sequence[int]] | None = None
    team: Any = None

    @classmethod
    def of_run(
        cls, record: Mapping[str, Any], env: Any = None, opponent: Any = None, **options: Any
    ) -> Self:
        """Where the run of `record` was evaluated. The arguments win over what it stored."""
        # Any algorithm's plan has the environment, and the run's own may not be importable.
        plan = Plan.from_description({**record, "algorithm": "ppo", "settings": {}})
        if env is None and record["eval_env"] is not None:
            run = plan.run.replace(env_backend="sync", env_kwargs={}, wrappers=())
            plan = plan.replace(env=plan.eval_env, env_name=record["eval_env"], run=run)
        given = {name: value for name, value in options.items() if value is not None}
        own = {"wrappers": given["wrappers"]} if "wrappers" in given else {}
        plan = plan.with_env(env, given | dict.fromkeys(own, ()))
        opponent = plan.run.opponent if opponent is None else opponent
        settings = record["settings"]
        return cls(
            plan.env,
            plan.env_options() | own,
            None if opponent == "none" else opponent,
            settings.get("cost_limits", {}),
            settings.get("encode"),
        )

    @classmethod
    def around(cls, who: Any, env: Any, cost_limits: Any = None, **arguments: Any) -> Self:
        """From the arguments of `tfrl.evaluate`. A baseline gets the limits and inputs of `who`."""
        own = {name: arguments.pop(name) for name in ("opponent", "max_steps") if name in arguments}
        for name in arguments.keys() - EnvConfig.fields():
            known = [*EnvConfig.fields(), "opponent", "max_steps", "cost_limits"]
            raise UsageError(f"Unknown argument {name!r}.{suggest(name, known)}")
        limits = read_cost_limits(cost_limits_of(who) if cost_limits is None else cost_limits)
        return cls(env, arguments, cost_limits=limits, encode=encode_of(who), **own)

    def with_arguments(self, env_kwargs: Mapping[str, Any]) -> Self:
        merged = {**(self.options.get("env_kwargs") or {}), **env_kwargs}
        return dataclasses.replace(self, options={**self.options, "env_kwargs": merged})

    def make_envs(
        self,
        who: Any,
        episodes: int,
        seed: int,
        cleanup: contextlib.ExitStack,
        *,
        side_by_side: bool = False,
    ) -> Envs | Games:
        """The environments or games in which `who` plays `episodes`. `cleanup` closes them.

        A plain function may keep state between calls, so it gets a single one and sees one episode
        after another, unless it may play `side_by_side`.
        """
        if not isinstance(episodes, int | np.integer) or episodes < 1 or seed < 0:
            raise UsageError(
                f"episodes must be at least 1 and seed at least 0, got {episodes!r} and {seed!r}."
            )
        options = {**self.options, "encode": encode_of(who, self.encode)}
        count = 1 if may_hide_memory(who) and not side_by_side else int(episodes)
        backend = options.get("env_backend", "sync")
        if not (isinstance(who, Team) or self.opponent is not None or is_game(self.env, backend)):
            # Only calling the user's function shows whether it makes a game.
            with contextlib.suppress(GameGivenError):
                return evaluation_envs(cleanup, self.env, count, seed, **options)
        if self.cost_limits:
            raise UsageError("cost_limits is for one agent's episodes, and this is a game.")
        count = 1 if isinstance(self.env, Game) else min(count, MAX_EVALUATION_ENVS)
        return cleanup.enter_context(Games(self.env, count, seed, **options))


def encode_of(who: Any, otherwise: Any = None) -> Any:
    """How observations must reach `who`, if it has spaces of its own."""
    spaces = who.lineup.roster.kinds[0] if isinstance(who, Team) else spaces_known_to(who)
    return spaces.encode if spaces else otherwise


def open_player(who: Any, role: str = "policy") -> Any:
    """As `load_player`, and the `Policy` of an export's path."""
    words = ("random", CUSTOM) if role == "opponent" else ("random",)
    if isinstance(who, str | os.PathLike) and who not in words:
        directory = RunDirectory(who)
        if not directory.path.exists() and ":" not in str(who):
            raise UsageError(f"There is no {who}. The {role} must be {PLAYERS}.")
        if directory.path.exists() and not directory.holds_run():
            return Policy.load(who)
    return load_player(who, role)


def player_name(who: Any) -> str:
    """What a legend or a table calls something that `open_player` takes."""
    if isinstance(who, str | os.PathLike):
        return Path(who).name.rpartition(":")[2] or str(who)
    named = getattr(who, "func", who)  # A functools.partial has no name of its own.
    name = getattr(named, "__name__", type(named).__name__)
    return "baseline" if name == "<lambda>" else str(name)
