"""An action of any space as two flat tensors: its Boxes' numbers, and its choices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.ops.distributions import argmax, by_choice
from tfrl.spaces.description import Spaces


def box_size(spaces: Spaces) -> int:
    """How many of an action's numbers belong to Boxes."""
    return spaces.action_size - len(spaces.mask_counts)


def action_leaves(
    spaces: Spaces, boxes: tf.Tensor | None, chosen: tf.Tensor | None
) -> list[tf.Tensor]:
    """An action's leaves from the numbers of all `boxes [B, A]` and all choices `chosen [B, D]`."""
    leaves = spaces.action_layout.leaves
    parts = {
        is_box: iter(_split(flat, [leaf.size for leaf in leaves if leaf.is_box == is_box]))
        for is_box, flat in ((True, boxes), (False, chosen))
        if flat is not None
    }
    return [tf.reshape(next(parts[leaf.is_box]), [-1, *leaf.shape]) for leaf in leaves]


def boxes_and_choices(spaces: Spaces, action: Any) -> tuple[tf.Tensor | None, tf.Tensor | None]:
    """The reverse, for a batch of actions that is nested like their space."""
    layout, parts = spaces.action_layout, dict[bool, list[tf.Tensor]]()
    for leaf, part in zip(layout.leaves, layout.flatten(action), strict=True):
        parts.setdefault(leaf.is_box, []).append(tf.reshape(part, [-1, leaf.size]))
    joined = {is_box: tf.concat(own, -1) for is_box, own in parts.items()}
    return joined.get(True), joined.get(False)


def best_choices(spaces: Spaces, scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """For each of the D choices its allowed value `[B, D]` with the highest of `scores [B, n]`."""
    return argmax(by_choice(scores, spaces.mask_counts, mask))


def chosen_values(spaces: Spaces, values: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """`[B, K]`: the mean of `values [B, n, K]` at the D choices `chosen [B, D]`."""
    firsts = np.cumsum([0, *spaces.mask_counts[:-1]], dtype=np.int32)
    is_chosen = tf.reduce_any((chosen + firsts)[:, :, None] == tf.range(spaces.mask_size), 1)
    return tf.reduce_sum(tf.where(is_chosen[:, :, None], values, 0.0), 1) / len(firsts)


def _split(flat: tf.Tensor, sizes: Sequence[int]) -> list[tf.Tensor]:
    return [flat] if len(sizes) == 1 else list(tf.split(flat, sizes, -1))
