"""Notes which parts of the observation stay within the bounds that their space declares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.origins import origin_of
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import candidates_leaf
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer


class BoundsWatch(Callback):
    """Keeps `kept_bounds` in the run's description: the Box leaves that never left their bounds.

    Many environments declare bounds that they do not keep, so `Policy` enforces only these.

    Args:
        save: Stores the description, whenever it changes.
    """

    changes_weights, logs_episodes, pause_every, state_name = False, False, None, "bounds"

    def __init__(self, save: Callable[[Mapping[str, Any]], None] | None = None) -> None:
        self._save = save
        # `None` until the first update.
        self._kept: list[str] | None = None
        self._bounds: dict[str, tuple[np.ndarray, np.ndarray]] | None = None

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        if self._kept is not None:
            self._note(trainer, self._kept)
        elif trainer.agent.steps:
            self._kept = []  # Nothing watched the steps so far.

    def on_update(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        # A team has several batches, and those of an in-graph environment never leave the graph.
        if self._kept == [] or not isinstance(batch := trainer.batch, Batch):
            return
        spaces = trainer.agent.spaces
        if self._bounds is None:
            self._bounds = _declared_bounds(spaces)
        arrays, kept = spaces.observation_layout.by_name(batch.observation), []
        for name in self._bounds if self._kept is None else self._kept:
            low, high = self._bounds.get(name, (-np.inf, np.inf))
            outside = (arrays[name] < low) | (arrays[name] > high)
            if not (outside.any() and outside[batch.valid].any()):
                kept.append(name)
        if kept != self._kept:
            self._note(trainer, kept)

    def state_dict(self) -> dict[str, Any]:
        return {} if self._kept is None else {"kept": self._kept}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._kept = list(state["kept"])

    def _note(self, trainer: Trainer[Any], kept: list[str]) -> None:
        description = origin_of(trainer.agent)
        self._kept = description["kept_bounds"] = kept
        if self._save:
            self._save(description)


def _declared_bounds(spaces: Spaces) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By leaf, in the type of a batch. The padding of sets and of candidates may be anything."""
    return {
        leaf.name: (leaf.space.low.astype(leaf.dtype), leaf.space.high.astype(leaf.dtype))
        for leaf in spaces.observation_layout.leaves
        if leaf.is_box and not (leaf.is_image or leaf.item_axes or leaf is candidates_leaf(spaces))
        if (leaf.space.bounded_below | leaf.space.bounded_above).any()
    }
