"""Who plays, and where: a player from its name, and an environment from a run."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfrl.configs.limits import cost_limits_of, read_cost_limits
from tfrl.configs.run import MAX_EPISODE_STEPS, EnvConfig
from tfrl.configs.team import CUSTOM
from tfrl.errors import UsageError, suggest
from tfrl.multiagent.team import Team
from tfrl.runs.build import load_player
from tfrl.runs.directory import RunDirectory
from tfrl.runs.plan import Plan
from tfrl.serving.policy import Policy
from tfrl.training.players import spaces_known_to

PLAYERS = "a run, an export, module:function or random"


@dataclasses.dataclass(frozen=True)
class Arena:
    """An environment or a game, and how episodes in it are scored.

    Attributes:
        options: `env_backend`, `env_kwargs` and `wrappers`, as `make_env` takes them.
        encode: For a player without spaces of its own, such as a function.
    """

    env: Any
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    opponent: Any = None
    cost_limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    encode: Any = None
    max_steps: int = MAX_EPISODE_STEPS

    @classmethod
    def of_run(
        cls, record: Mapping[str, Any], env: Any = None, opponent: Any = None, **options: Any
    ) -> Self:
        """Where the run of `record` was evaluated. The arguments win over what it stored."""
        # Any algorithm's plan has the environment, and the run's own may not be importable.
        plan = Plan.from_description({**record, "algorithm": "ppo", "settings": {}})
        if env is None and plan.env_name is None:
            raise UsageError(
                "The run learned from a log, without an environment. Name one with --env=ID, or "
                "estimate a return with tfrl ope."
            )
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
