"""The policy's scale for actions, and action masks.

Batches and replay hold actions in the policy's scale: discrete choices count from zero, and a
bounded Box spans [-1, 1]. Only the environment and the caller of a model see the other scale.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import Leaf, leaves_of
from tfrl.spaces.leaf import NO_BOUND, key_of


class BoxScale(NamedTuple):
    """`action = clip(centre + radius * policy_action, low, high)`; float32, shaped as the leaf."""

    centre: np.ndarray
    radius: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bounded: np.ndarray


def box_scale(leaf: Leaf) -> BoxScale:
    low, high = (np.asarray(side, np.float64) for side in (leaf.space.low, leaf.space.high))
    low, high = (np.clip(side, -NO_BOUND, NO_BOUND) for side in (low, high))
    bounded = (low > -NO_BOUND) & (high < NO_BOUND)
    centre = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
    radius = np.where(bounded & (high > low), (high - low) / 2, 1)
    # Rounding a float64 bound to float32 must not move it outwards.
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    low32 = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
    high32 = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)
    return BoxScale(centre.astype(np.float32), radius.astype(np.float32), low32, high32, bounded)


def policy_bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest action of a leaf, in the policy's scale."""
    if not leaf.is_box:
        return np.zeros(leaf.shape, np.int64), leaf.counts - 1
    scale = box_scale(leaf)
    return (scale.low - scale.centre) / scale.radius, (scale.high - scale.centre) / scale.radius


def require_only_boxes(spaces: Spaces, who: str) -> None:
    if not spaces.is_continuous:
        raise UsageError(
            f"{who} needs Box actions, got {spaces.action}. Use sac or ppo, or iql for a log."
        )


def require_only_choices(spaces: Spaces, who: str) -> None:
    if any(leaf.is_box for leaf in spaces.action_layout.leaves):
        raise UsageError(
            f"{who} needs discrete actions, got {spaces.action}. Use sac or ppo, or iql for a log."
        )


def require_bounds(spaces: Spaces, who: str) -> None:
    """Refuses a Box that a tanh-squashed policy cannot cover."""
    for leaf in spaces.action_layout.leaves:
        if leaf.is_box and not box_scale(leaf).bounded.all():
            raise UsageError(
                f"{who} squashes actions into their bounds, but {leaf.name} has the bounds "
                f"{leaf.space.low} to {leaf.space.high}. Give it finite bounds. Or use ppo, or iql "
                "for a log."
            )


def to_policy_scale(spaces: Spaces, action: Any) -> Any:
    """Turns actions as the environment takes them into the policy's scale, which a `Batch` holds.

    Args:
        spaces: `env.spaces`.
        action: Nested like the action space, with any leading axes.

    Returns:
        The actions, with choices counted from 0 and each bounded Box spanning -1 to 1.

    Examples:
        >>> spaces = tfrl.Spaces(gym.spaces.Box(0, 1, (3,)), gym.spaces.Box(0, 2000, (1,)))
        >>> tfrl.to_policy_scale(spaces, [[0], [1500]]).tolist()
        [[-1.0], [0.5]]
    """
    layout = spaces.action_layout
    parts = []
    for leaf, part in zip(layout.leaves, layout.flatten(action), strict=True):
        if leaf.is_box:
            scale = box_scale(leaf)
            parts.append(((np.asarray(part) - scale.centre) / scale.radius).astype(np.float32))
        else:
            parts.append((np.asarray(part) - leaf.start).astype(np.int32))
    return layout.unflatten(parts)


def flatten_mask(mask: Any, size: int, batch: tuple[int, ...] = ()) -> np.ndarray:
    """A mask as booleans `[*batch, size]`: flat already, or in parts as Gymnasium nests them."""
    if isinstance(mask, np.ndarray) and mask.dtype.kind in "biu" and mask.shape == (*batch, size):
        return mask.astype(bool)
    if isinstance(mask, np.ndarray) and mask.dtype == object:
        mask = list(mask)
    if batch and isinstance(mask, list) and len(mask) == batch[0]:
        return np.stack([flatten_mask(row, size, batch[1:]) for row in mask])
    parts = [np.asarray(part) for part in leaves_of(mask)]
    if parts and all(part.shape[: len(batch)] == batch for part in parts):
        flat = np.concatenate([part.reshape(*batch, -1) for part in parts], axis=-1)
        if flat.shape[-1] == size:
            # A mask of 0 and -inf, to be added to logits, would otherwise mean its opposite.
            if flat.dtype.kind not in "biuf" or not np.all(flat >= 0):
                raise UsageError(f"The action mask must hold booleans, or 0 and 1; got {flat}.")
            return flat.astype(bool)
    got = parts[0].shape if len(parts) == 1 else f"{sum(part.size for part in parts)} entries"
    raise UsageError(f"The action mask must have shape {(*batch, size)}, got {got}.")


def require_item_to_choose(spaces: Spaces, arrays: Mapping[str, Any], mask: Any) -> None:
    """Refuses a batch of observations, by leaf, in which a pointer could only choose padding."""
    pointer = spaces.observation_layout.pointer
    if pointer is None or pointer.mask is None:
        return
    is_open = np.ones((len(arrays[pointer.mask.name]), spaces.mask_size), bool)
    is_open[:, : pointer.limit] = arrays[pointer.mask.name] != 0
    if not (is_open if mask is None else is_open & mask).any(-1).all():
        raise UsageError(
            f"{key_of(pointer.path) or 'The observation'} holds no item that the action may "
            "choose. End the episode there, or add an action beyond the set's limit, such as "
            "waiting."
        )


def mask_leaves_no_action(spaces: Spaces, mask: np.ndarray) -> np.ndarray:
    """Marks the rows of `mask [..., mask_size]` in which some choice has no allowed value."""
    starts = np.cumsum([0, *spaces.mask_counts[:-1]])
    return np.asarray(~np.logical_or.reduceat(mask, starts, axis=-1).all(axis=-1))
