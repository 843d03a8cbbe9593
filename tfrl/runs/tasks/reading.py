"""Reads the demonstrations or the log of a run."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.configs.offline import DataConfig
from tfrl.configs.ope import LogConfig
from tfrl.errors import UsageError
from tfrl.logs import Log, read_log
from tfrl.logs.action_scale import with_action_scale
from tfrl.logs.archives import is_archive
from tfrl.logs.columns import Roles, parse_spec
from tfrl.logs.demonstrations import has_actions, read_demonstrations
from tfrl.logs.read import arguments_like
from tfrl.runs.directory import RunDirectory
from tfrl.spaces.description import Spaces

_log = logging.getLogger("tfrl")


def read_training_log(
    source: Any,
    reading: DataConfig,
    *,
    cloning: bool,
    earlier: RunDirectory | None = None,
    step_info: Sequence[str] = (),
) -> Log:
    """What `reading` leaves open is read as the log of the `earlier` run was."""
    given = {name: getattr(reading, name) for name in LogConfig.fields()}
    given["columns"] = _columns(reading, step_info)
    arguments = arguments_like(_stored_reading(earlier), **given)
    is_demonstration = cloning or is_archive(source)
    if not isinstance(source, Log) and ("action_features" in arguments or not is_demonstration):
        source = read_log(source, **arguments)
        if not is_demonstration:
            _log.info("%s", source)
    if not is_demonstration:
        return with_action_scale(source, arguments.get("action_scale"))
    arguments.pop("action_features", None)
    log = read_demonstrations(source, episodes=reading.demo_episodes, **arguments)
    _log.info("%s", log)
    if not has_actions(log):
        raise UsageError(f"{log.source} has no actions. Only gail learns from states alone.")
    return log


def with_reading(spaces: Spaces, log: Log) -> Spaces:
    """An earlier run's `spaces`, describing how this run read its `log`."""
    spaces = copy.copy(spaces)
    spaces.features = {**(spaces.features or {}), "reading": log.reading}
    return spaces


def _stored_reading(run: RunDirectory | None) -> dict[str, Any]:
    """Runs of tfrl 0.1 stored only the arguments that they were given."""
    stored = run.description(kind=None) if run else {}
    described = stored.get("spaces", {}).get("features", {}).get("reading")
    return described or stored.get("log", {}).get("reading", {})


def _columns(reading: DataConfig, step_info: Sequence[str]) -> Roles:
    return parse_spec(reading.columns) | ({"step_info": tuple(step_info)} if step_info else {})


def read_expert(
    source: Any, reading: DataConfig, env_limit: int | None = None, *, step_info: Sequence[str] = ()
) -> Log:
    """Archives do not say why an episode ended, so there the environment's time limit decides."""
    trusts_env = reading.time_limit is None and env_limit is not None and is_archive(source)
    log = read_demonstrations(
        source,
        episodes=reading.demo_episodes,
        columns=_columns(reading, step_info),
        time_limit=env_limit if trusts_env else reading.time_limit,
        encoding=reading.encoding,
        action_scale=reading.action_scale,
        missing_reward=reading.missing_reward,
    )
    _log.info("%s", log)
    longest = log.lengths == log.lengths.max()
    alike = int((longest & log.terminated[np.cumsum(log.lengths) - 1]).sum())
    if trusts_env and alike > max(1, log.num_episodes / 2):
        message = (
            "%s demonstrations end at step %s, before the environment's limit, and count as "
            "terminated. If a time limit cut them, set time_limit."
        )
        _log.warning(message, alike, log.lengths.max())
    return log


def read_prefill(
    source: Any, reading: DataConfig, env_limit: int | None, *, step_info: Sequence[str] = ()
) -> Log:
    if is_archive(source) or reading.demo_episodes:
        log = read_expert(source, reading, env_limit, step_info=step_info)
    else:
        log = read_training_log(source, reading, cloning=False, step_info=step_info)
    if not has_actions(log) or not log.reward.any():
        raise UsageError(
            f"prefill needs actions and rewards, but {log.source} has none, or only zeros. To "
            "learn without rewards, give it as demos to gail, or to bc if it has actions."
        )
    return log
