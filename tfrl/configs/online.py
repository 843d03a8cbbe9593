"""How long online learning waits for outcomes, and what it means when none comes."""

import dataclasses

from tfrl.configs.base import Config, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineConfig(Config):
    """The settings that `tfrl.Online` and `tfrl serve --learn` have beside those of a run."""

    missing_reward: str | None = setting(
        None,
        "Whether a decision without a reward earned zero, or is unknown and left out; none for "
        "zero as long as every reward that came is above 0.",
        choices=("zero", "unknown"),
    )
    reward_timeout: float = setting(
        3600.0, "Seconds after a step's result from which its reward counts as missing.", above=0
    )
    episode_timeout: float = setting(
        86_400.0, "Seconds without a decision after which an episode is closed.", above=0
    )
