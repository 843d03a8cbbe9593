"""Where candidates sit in an observation, and how a missing feature is written."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Leaf

# Batches must be finite, so a missing feature travels as this instead of NaN.
MISSING = -3e38
CANDIDATES = "candidates"


def candidates_leaf(spaces: Spaces) -> Leaf | None:
    """The `[K, G]` Box under the key `candidates` of a Dict observation, if there is one."""
    leaves = spaces.observation_layout.leaves
    return next((leaf for leaf in leaves if leaf.path == (CANDIDATES,)), None)


def state_leaves(spaces: Spaces) -> list[Leaf]:
    """The observation without its candidates and its action mask."""
    leaves = spaces.observation_layout.leaves
    return [leaf for leaf in leaves if leaf.path[:1] not in ((CANDIDATES,), ("action_mask",))]


def logged_leaves(spaces: Spaces, width: int) -> list[Leaf]:
    """The state's leaves in a log of `width` columns, which may hold what `encode` ignores too."""
    leaves = state_leaves(spaces)
    if width == sum(leaf.size for leaf in leaves):
        return leaves
    whole = spaces
    for key in (key for key, choice in spaces.encode.items() if choice == "ignore"):
        # What is no array, such as text, cannot have been logged.
        with contextlib.suppress(UsageError):
            others = {other: choice for other, choice in whole.encode.items() if other != key}
            whole = Spaces(spaces.observation, spaces.action, encode=others)
    return state_leaves(whole)


def state_columns(spaces: Spaces, width: int) -> slice | np.ndarray | None:
    """Which of a log's `width` columns fill the state's leaves; `None` if they do not fit."""
    leaves = state_leaves(spaces)
    if width == sum(leaf.size for leaf in leaves):
        return slice(None)
    logged, wanted = logged_leaves(spaces, width), {leaf.path for leaf in leaves}
    is_wanted = np.repeat([leaf.path in wanted for leaf in logged], [leaf.size for leaf in logged])
    return np.flatnonzero(is_wanted) if width == len(is_wanted) else None


def state_preprocessing(spaces: Spaces) -> dict[str, Any]:
    """The statistics that were fitted on a log, by the name of the leaf that they transform."""
    statistics = (spaces.features or {}).get("preprocessing")
    return {state_leaves(spaces)[0].name: statistics} if statistics else {}


def mark_missing(spaces: Spaces, observation: Any) -> Any:
    """Writes NaN as `MISSING`, if the model was fitted to handle missing features."""
    if not state_preprocessing(spaces):
        return observation
    if isinstance(observation, Mapping):
        return {key: mark_missing(spaces, part) for key, part in observation.items()}
    try:
        array = np.asarray(observation, np.float64)
    except (TypeError, ValueError):
        return observation
    return np.where(np.isnan(array), MISSING, array)


def require_same_preprocessing(stored: Spaces, spaces: Spaces, source: str) -> None:
    """Refuses weights that were trained behind another fitted preprocessing."""
    for key in ("preprocessing", "action_preprocessing"):
        if (stored.features or {}).get(key) != (spaces.features or {}).get(key):
            raise UsageError(
                f"{source} transforms its inputs as was fitted on its log, and this run does not. "
                "To start an online run from it, train it with the environment given too."
            )
