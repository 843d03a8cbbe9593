"""Reads an expert's episodes from NumPy archives or logs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from tfrl.errors import UsageError, import_extra
from tfrl.logs import Log, Schema
from tfrl.logs.action_scale import with_action_scale
from tfrl.logs.archives import is_archive, read_archive
from tfrl.logs.columns import STAND_IN, ColumnSpec, parse_spec
from tfrl.logs.spaces import in_listed_order
from tfrl.logs.view import LogView
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces


def read_demonstrations(
    source: Any,
    *,
    episodes: int | None = None,
    columns: ColumnSpec = None,
    time_limit: int | None = None,
    encoding: str | None = None,
    missing_reward: str | None = None,
    action_scale: str | None = None,
) -> Log:
    """Reads demonstrations as a `Log`. Rewards and actions may be absent.

    Without rewards they are zero. Without actions, `log.action` has the shape `[N, 0]`.

    Args:
        source: An `.npz` file of Stable-Baselines (`obs`, `actions`, `episode_starts`) or of the
            `imitation` library (`obs`, `acts`, `indices`), a mapping of such arrays, a `Log`, or
            anything that `read_log` reads.
        episodes: Uses only this many, from the start.
        columns: As for `read_log`.
        time_limit: Episodes of this length were cut, not ended. Pass the environment's limit
            where there is one: otherwise a length that the longest episodes share is taken.
        encoding: As for `read_log`.
        missing_reward: As for `read_log`.
        action_scale: As for `read_log`.

    Returns:
        A `Log`, which `train` takes as `demos`.

    Examples:
        >>> tfrl.read_demonstrations("log.csv", episodes=5).num_episodes
        5
    """
    if isinstance(source, Log):
        log = source
    elif is_archive(source):
        log = read_archive(source, time_limit)
    else:
        import_extra("pyarrow", "logs")
        from tfrl.logs.assemble import assemble

        spec, optional = parse_spec(columns), ("action", "reward")
        log = assemble(
            source,
            spec,
            time_limit,
            encoding=encoding,
            missing_reward=missing_reward,
            optional=optional,
        )
        if log.columns["action"] == (STAND_IN % "action",):
            schema = Schema(features=log.schema.features, action_size=0, spaces=log.schema.spaces)
            log = dataclasses.replace(
                log, schema=schema, action=np.zeros((len(log), 0), np.float32)
            )
    log = with_action_scale(log, action_scale)
    if episodes is None:
        return log
    if not 1 <= episodes <= log.num_episodes:
        raise UsageError(f"Cannot use {episodes} episodes: {log.source} has {log.num_episodes}.")
    return log.select(range(episodes))


def has_actions(log: Log) -> bool:
    return log.schema.action_size != 0


def expert_steps(log: Log, spaces: Spaces, *, state_only: bool) -> Batch:
    """The log's steps as flat arrays `[N, ...]` that fit `spaces`, or a refusal.

    With `state_only` the actions are zeros, and steps with an unknown outcome are left out.
    """
    if state_only:
        schema = Schema(features=log.schema.features, action_size=1)
        blank = {"action": np.zeros((len(log), 1), np.float32), "possible": None}
        log = dataclasses.replace(log, action_parts=(), offer_order=None)
        log = dataclasses.replace(log, schema=schema, action_table=None, **blank)  # type: ignore[arg-type]
        log = with_action_scale(log, "units")
        kept: dict[str, Any] = {"frame_stack": spaces.frame_stack, "encode": spaces.encode}
        spaces = Spaces(spaces.observation, gym.Box(-1, 1), **kept)
        return learnable_steps(log, spaces)
    return _steps(LogView(in_listed_order(log, spaces), spaces), np.arange(len(log)), 1.0)


def learnable_steps(
    log: Log, spaces: Spaces, gamma: float = 1.0, *, step_info: Sequence[str] = ()
) -> Batch:
    """The steps whose outcome is known, as flat arrays `[N, ...]`, with `extras["discount"]`."""
    view = LogView(in_listed_order(log, spaces), spaces, step_info=step_info)
    if not len(rows := view.usable_rows()):
        raise UsageError(f"No step in {log.source} is terminal or has a next state.")
    return _steps(view, rows, gamma)


def _steps(view: LogView, rows: np.ndarray, gamma: float) -> Batch:
    log, spaces = view.log, view.spaces
    view.require_known_scale()
    steps = view.batch(rows, gamma=gamma).map(lambda part: part[:, 0])
    for layout, value in (
        (spaces.observation_layout, steps.observation),
        (spaces.action_layout, steps.action),
    ):
        for leaf, part in zip(layout.leaves, layout.flatten(value), strict=True):
            # Actions are in the policy's scale, where choices count from zero.
            values = part + leaf.start if layout.role == "action" else part
            if not leaf.is_box and (wrong := leaf.outside(values)).any():
                raise UsageError(
                    f"{log.source} has the {leaf.name} {values[wrong][0]}, outside {leaf.space}."
                )
    return steps
