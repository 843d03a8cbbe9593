"""Settings for reading a log, and for estimating a policy's value from it."""

import dataclasses

from tfrl.configs.base import Config, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogConfig(Config):
    """The keyword arguments of `read_log`."""

    columns: str | None = setting(
        None, "Roles of the log's columns, such as action=item,reward=click,state=age,user_*."
    )
    time_limit: int | None = setting(
        None,
        "Logged episodes of this many steps were cut, not ended. 0 for no limit; none infers it.",
        minimum=0,
    )
    action_features: str | None = setting(None, "A file with a row of features for each action.")
    encoding: str | None = setting(
        None, "Encoding of a text log; none reads Unicode, or else Windows-1252 with a warning."
    )
    action_scale: str | None = setting(
        None,
        "Continuous actions are in the space's units, or from -1 to 1; none asks if it is unclear.",
        choices=("units", "normalized"),
    )
    missing_reward: str | None = setting(
        None,
        "In a log of tfrl serve, what no reward means; none for what the server was told.",
        choices=("zero", "unknown"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpeConfig(Config):
    """Off-policy evaluation."""

    gamma: float = setting(1.0, "Discount of the return that is estimated.", minimum=0, maximum=1)
    deterministic: bool = setting(True, "Take an agent's likeliest action, not a sampled one.")
    confidence: float = setting(0.95, "Level of the intervals.", above=0, below=1)
    resamples: int = setting(1000, "Bootstrap resamples of the episodes.", minimum=20)
    folds: int = setting(
        10, "Folds of episodes for cross-fitting the model.", minimum=2, maximum=50
    )
    seed: int = setting(0, "Seed of the resamples, the folds and the model.", minimum=0)
