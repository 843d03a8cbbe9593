"""The settings of a study, and the values that it searches."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.configs import algorithms, imitation, offline, sequence
from tfrl.configs.agent import AgentConfig
from tfrl.configs.bandit import BanditConfig
from tfrl.configs.base import Config, setting, unwrap_optional
from tfrl.decoding import decode
from tfrl.errors import UsageError, suggest


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneConfig(Config):
    """How a study runs."""

    trials: int = setting(30, "Trials in total, those before a resume included.", minimum=1)
    parallel: int = setting(1, "Trials that run at once, each in a process.", minimum=1)
    space: str | None = setting(None, "A TOML file of values to search; none for the default.")
    fix: tuple[str, ...] = setting((), "Settings that are left out of the search.")
    prune: bool = setting(True, "End trials whose evaluations stay below the median trial's.")


class Range(NamedTuple):
    """Numbers from `low` to `high`, both included; whole ones for a setting that is whole."""

    low: float
    high: float
    log: bool = False


Space = dict[str, Range | list[Any]]


def _log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_RATE = {"learning_rate": _log_range(1e-4, 5e-3)}
_ANY = _RATE | {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995]}
_ROLLOUTS = _ANY | {"normalize_observations": [False, True]}
_ACTOR_CRITIC = _ROLLOUTS | {"entropy_coef": _log_range(1e-5, 0.03)}
_GAE = {"gae_lambda": [0.8, 0.9, 0.95, 0.98]}
_SHORT = {"rollout_length": [5, 10, 20, 40], "normalize_rewards": [False, True]}
_PPO = {
    **_ACTOR_CRITIC,
    **_GAE,
    "rollout_length": [32, 64, 128, 256, 512],
    "minibatch_size": [64, 128, 256],
    "epochs": [4, 10, 20],
    "clip_range": [0.1, 0.2, 0.3],
}
_EXPLORATION = {
    "final_epsilon": _log_range(0.01, 0.2),
    "epsilon_fraction": {"low": 0.05, "high": 0.5},
}
_EPSILON = _EXPLORATION | {"target_update_every": _log_range(100, 5000)}
_REPLAY = _ANY | {"batch_size": [64, 128, 256]}
_CONTINUOUS = _REPLAY | {"tau": _log_range(0.002, 0.05)}
# An algorithm takes the space of the nearest class that its config inherits from.
_DEFAULT_SPACES: dict[type, dict[str, Any]] = {
    BanditConfig: _RATE | {"greed": _log_range(1, 100), "shrinkage": _log_range(0.5, 30)},
    AgentConfig: _ANY,
    algorithms.A2CConfig: _ACTOR_CRITIC | _SHORT,
    algorithms.IMPALAConfig: _ACTOR_CRITIC | _SHORT,
    algorithms.ACERConfig: _ACTOR_CRITIC | _SHORT | {"replay_ratio": [1, 2, 4, 8]},
    algorithms.PPOConfig: _PPO,
    algorithms.TRPOConfig: _ROLLOUTS
    | _GAE
    | {"max_kl": _log_range(0.003, 0.05), "rollout_length": [256, 512, 1024, 2048]},
    algorithms.NStepQConfig: _ROLLOUTS | _EPSILON | {"rollout_length": [5, 10, 20]},
    algorithms.PQNConfig: _ANY | _EXPLORATION | {"gae_lambda": [0.3, 0.65, 0.9], "epochs": [2, 4]},
    algorithms.CrossQConfig: _REPLAY | {"policy_delay": [1, 2, 3], "pessimism": [0.0, 0.5, 1.0]},
    algorithms.DQNConfig: _REPLAY | _EPSILON | {"n_step": [1, 3, 5]},
    algorithms.TD3Config: _CONTINUOUS | {"noise_std": _log_range(0.05, 0.5)},
    algorithms.SACConfig: _CONTINUOUS | {"temperature": _log_range(0.005, 0.2)},
    # Without an environment, trials are scored by a discounted return, so gamma stays.
    offline.CQLConfig: _RATE | {"penalty": _log_range(0.01, 5), "tau": _log_range(0.002, 0.05)},
    offline.TD3BCConfig: _RATE | {"q_weight": _log_range(0.5, 10)},
    offline.IQLConfig: _RATE
    | {"expectile": [0.6, 0.7, 0.8, 0.9], "inverse_temperature": _log_range(0.3, 5)},
    offline.BCConfig: _RATE | {"batch_size": [64, 128, 256], "dropout": [0, 0.1, 0.3]},
    sequence.LikelihoodConfig: {"learning_rate": _log_range(3e-4, 3e-2), "dropout": [0, 0.1, 0.3]},
    sequence.PolicyGradientConfig: _RATE
    | {"temperature": {"low": 0.3, "high": 1}, "samples": [2, 4, 8]},
    imitation.DAggerConfig: {
        "learning_rate": _log_range(5e-4, 2e-2),
        "gradient_steps": [16, 32, 64, 128],
    },
    imitation.GAILConfig: _ANY
    | _GAE
    | {
        "discriminator_learning_rate": _log_range(1e-4, 5e-3),
        "discriminator_updates": [2, 4, 8, 16],
        "gradient_penalty": _log_range(0.01, 10),
    },
}


def default_space(config: type[Config], *, scaled_log: bool = False) -> dict[str, Any]:
    """In the form that `read_space` gives. `scaled_log` is for a log and no fixed `penalty`."""
    space = next(_DEFAULT_SPACES[base] for base in config.__mro__ if base in _DEFAULT_SPACES)
    if scaled_log and "penalty" in space:
        relative = {"relative_penalty": _log_range(0.005, 0.5), "shrinkage": _log_range(0.2, 3)}
        return {name: values for name, values in space.items() if name != "penalty"} | relative
    return space


def read_space(path: str) -> dict[str, Any]:
    """By setting: a list of values, or a table of `low`, `high` and perhaps `log`."""
    try:
        return tomllib.loads(decode(Path(path).expanduser().read_bytes(), path))
    except OSError as error:
        raise UsageError(f"Cannot read the search space {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"The search space {path} is not valid TOML: {error}.") from None


def check_space(written: Mapping[str, Any], start: Config, fix: tuple[str, ...]) -> Space:
    """The space without the settings in `fix`. Each of its values must be able to join `start`."""
    for name in fix:
        if name not in start.fields():
            raise UsageError(
                f"Cannot fix {name!r}: no such setting.{suggest(name, start.fields())}"
            )
    space = {name: _checked(name, v, start) for name, v in written.items() if name not in fix}
    if not space:
        raise UsageError("The search space is empty. Give it a setting that is not fixed.")
    return space


def _checked(name: str, written: Any, start: Config) -> Range | list[Any]:
    if name not in start.fields():
        hint = suggest(name, start.fields())
        raise UsageError(f"Cannot search {name!r}: the algorithm has no such setting.{hint}")
    kind, optional = unwrap_optional(start.types()[name])

    def valid(value: Any) -> Any:
        return getattr(start.replace(**{name: value}), name)

    if isinstance(written, list | tuple) and written:
        return [valid(None if optional and value == "none" else value) for value in written]
    keys = set(written) if isinstance(written, dict) else set()
    if kind not in (int, float) or keys - {"log"} != {"low", "high"}:
        numbers = " or {low = ..., high = ..., log = true}" if kind in (int, float) else ""
        raise UsageError(f"To search {name}, give a list of values{numbers}; got {written!r}.")
    low, high, log = valid(written["low"]), valid(written["high"]), written.get("log", False)
    if not low < high or not isinstance(log, bool) or (log and low <= 0):
        raise UsageError(
            f"The range of {name} needs low below high, and with log = true above 0; "
            f"got {written!r}."
        )
    return Range(low, high, log)
