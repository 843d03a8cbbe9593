"""Defaults that follow from the size of a task. docs/algorithms.md states the rules."""

import dataclasses
from typing import TYPE_CHECKING, Any

from tfrl.configs.base import BY_SIZE, Config

if TYPE_CHECKING:
    from tfrl.spaces.description import Spaces
    from tfrl.spaces.leaf import Leaf

# The most numbers that an observation, and an action, may have in a task of each size.
_MAX_NUMBERS = {"small": 10, "medium": 50}
LARGE = "large"


def by_size(config: type[Config], name: str, small: Any, medium: Any, large: Any) -> Any:
    """Redeclares an inherited field with a default for each size of task.

    It is `None` until an agent, which knows its spaces, fills it in.
    """
    defaults = {"small": small, "medium": medium, LARGE: large}
    return dataclasses.field(
        default=None, metadata={**config.fields()[name].metadata, BY_SIZE: defaults}
    )


def task_size(spaces: "Spaces") -> str:
    """One of small, medium and large. A task with an image or a set is large."""
    observation, action = spaces.observation_layout, spaces.action_layout
    if observation.sets or any(leaf.shows_image for leaf in observation.leaves):
        return LARGE
    numbers = max(sum(map(_numbers, layout.leaves)) for layout in (observation, action))
    return next((size for size, most in _MAX_NUMBERS.items() if numbers <= most), LARGE)


def warmup_within(steps: int, warmup: int) -> int:
    """`warmup`, cut to a twentieth of a run of `steps`, in whole thousands and at least one."""
    return min(warmup, 1000 * max(1, steps // 20_000))


def _numbers(leaf: "Leaf") -> int:
    """A choice among n counts as n numbers."""
    return int(leaf.counts.sum()) if leaf.holds_codes else leaf.size
