"""The scale of a log's continuous actions: the action space's own units, or -1 to 1."""

import dataclasses

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.log import Log
from tfrl.spaces.actions import BoxScale, box_scale
from tfrl.spaces.description import Spaces

SCALES = ("units", "normalized")
# A rounded action may pass its bound by this share of half the range.
_ROUNDING = 0.01


class StoredScale(str):
    """The scale of a policy's own log. It does not hold for a log that knows its own."""


def with_action_scale(log: Log, scale: str | None) -> Log:
    """`log` with the user's `action_scale` in its reading."""
    if scale not in (None, *SCALES):
        raise UsageError(f"action_scale must be 'units' or 'normalized', got {scale!r}.")
    # The logs that tfrl writes, as it serves or evaluates, are in the units of their space.
    knows_own = log.schema.spaces or log.reading.keys() & {"served", "action_scale"}
    if not scale or (isinstance(scale, StoredScale) and knows_own):
        return log
    return dataclasses.replace(log, reading=log.reading | {"action_scale": str(scale)})


def is_normalized(log: Log) -> bool:
    return log.reading.get("action_scale") == "normalized"


def flat_scale(spaces: Spaces) -> BoxScale:
    """The centres, radii and bounds `[A]` of all the numbers in a continuous action."""
    scales = [box_scale(leaf) for leaf in spaces.action_layout.leaves]
    return BoxScale(*(np.concatenate(side, axis=None) for side in zip(*scales, strict=True)))


def require_known_scale(
    log: Log, actions: np.ndarray, spaces: Spaces, recorded: Spaces | None
) -> None:
    """Asks where `actions [N, A]` may not be in the units of `spaces`.

    `recorded` are the spaces in the log's header. In its own space, an action beyond the bounds is
    known to be what the policy asked for before the environment clipped it.
    """
    if "action_scale" in log.reading or (recorded and recorded.action == spaces.action):
        return
    scale = flat_scale(spaces)
    beyond = np.maximum(scale.low - actions, actions - scale.high) > _ROUNDING * scale.radius
    # RLlib's policies act from -1 to 1 by default, and its files do not say whether they did.
    is_rllib = {"eps_id", "new_obs"} & {name for names in log.columns.values() for name in names}
    has_own_bounds = not (spaces.features or {}).get("bounds_from_log")
    scales_differ = (scale.centre != 0).any() or (scale.radius != 1).any()
    if recorded:
        sign = f"were recorded in {recorded.action}"
    elif beyond.any():
        sign = f"pass their bounds in {beyond.any(axis=1).sum():,} of {len(actions):,} rows"
    elif is_rllib and has_own_bounds and scales_differ and (np.abs(actions) <= 1).any():
        sign = "are in RLlib's layout, which does not say their scale"
    else:
        return
    raise UsageError(
        f"The actions in {log.source} {sign}. They span {actions.min():g} to {actions.max():g}, "
        f"and the action space is {spaces.action}. Give action_scale=units if they are in its "
        "units and may be clipped to its bounds, or action_scale=normalized if -1 and 1 stand for "
        "those bounds."
    )


def require_amounts(log: Log) -> None:
    """Without an action space, lists of whole numbers may be choices as well as amounts."""
    is_list = all(part[-1:].isdecimal() or part.endswith("]") for part in log.action_parts)
    if is_list and "action_scale" not in log.reading and (log.action == log.action.round()).all():
        raise UsageError(
            f"The actions in {log.source} are lists of whole numbers, such as "
            f"{log.action[0, :8].astype(int).tolist()}. A slate of items cannot be learned from: "
            "log a row for each item. For several separate choices, give the environment as env. "
            "If the numbers are amounts, give action_scale=units."
        )
