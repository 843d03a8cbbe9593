"""Settings of a run that do not belong to its algorithm."""

import dataclasses
from typing import Any

from tfrl.configs.base import Config, setting
from tfrl.configs.scale import ScaleConfig
from tfrl.configs.team import TeamConfig
from tfrl.errors import UsageError

BACKENDS = ("sync", "async", "envpool", "graph")
TRACKERS = ("mlflow", "wandb")
# The length of half an hour of Atari; without a limit, an endless episode would hang a run.
MAX_EPISODE_STEPS = 27_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config):
    """How environments are made and stepped."""

    env_backend: str = setting(
        "sync",
        "Step environments in this process, in worker processes, in EnvPool or in the graph.",
        choices=BACKENDS,
    )
    env_kwargs: dict[str, Any] = setting({}, "Arguments of gymnasium.make, as JSON.")
    wrappers: tuple[str, ...] = setting(
        (), "Wrappers, innermost first: names in gymnasium.wrappers, or module:Class."
    )

    def env_options(self) -> dict[str, Any]:
        """These settings as arguments of `make_env`."""
        return {name: getattr(self, name) for name in EnvConfig.fields()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(TeamConfig, ScaleConfig, EnvConfig):
    """Where a run trains, how often it evaluates, logs and saves, and when it stops early."""

    device: str = setting(
        "auto", "Where to train; auto takes a GPU if there is one.", choices=("auto", "cpu", "gpu")
    )
    eval_every: int | None = setting(
        None,
        "Steps between evaluations; 0 for never; none for ten a run, if it has a directory.",
        minimum=0,
    )
    eval_episodes: int = setting(10, "Episodes in each evaluation.", minimum=1)
    log_every: int = setting(1000, "Steps that a row of metrics averages, at least.", minimum=1)
    checkpoint_every: int = setting(100_000, "Steps between checkpoints.", minimum=1)
    checkpoint_seconds: float = setting(
        600.0, "Seconds after which a checkpoint comes anyway.", above=0
    )
    keep_checkpoints: int = setting(2, "Checkpoints that are kept.", minimum=2)
    best_by: str = setting(
        "return",
        "What picks the best policy and drives stopping and tuning: return, length, success_rate "
        "or a key of info. Write min:KEY if the lowest is best.",
    )
    stop_at_return: float | None = setting(
        None, "Stop at this evaluation return, or at this value of best_by."
    )
    patience: int | None = setting(
        None, "Stop after so many evaluations without a gain.", minimum=1
    )
    time_budget: float | None = setting(
        None, "Stop after this many seconds; each resume gets them anew.", above=0
    )
    trackers: tuple[str, ...] = setting(
        (), "Also send settings, metrics and the final files to these: mlflow, wandb."
    )

    def validate(self) -> None:
        super().validate()
        for name in self.trackers:
            if name not in TRACKERS or self.trackers.count(name) > 1:
                raise UsageError(
                    f"trackers takes {' and '.join(TRACKERS)}, each once, got {name!r}. For any "
                    "other, write a Callback with on_log."
                )
        if self.best_by != "return" and self.eval_every == 0:
            raise UsageError("best_by needs evaluations. Set eval_every above 0.")
        if not self.best_by.removeprefix("min:").removeprefix("max:") or self.best_by[0] == "-":
            raise UsageError(f"best_by must be a name, or min:name, got {self.best_by!r}.")
        if self.patience and self.eval_every == 0:
            raise UsageError("patience needs evaluations. Set eval_every above 0.")
