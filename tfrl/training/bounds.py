"""Notes which parts of the observation stay within the bounds that their space declares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.origins import origin_of
from tfrl.spaces.batch import Batch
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

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        if self._kept is not None:
            self._note(trainer, self._kept)
        elif trainer.agent.steps:
            self._kept = []  # Nothing watched the steps so far.

    def on_update(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        # A team has several batches, and those of an in-graph environment never leave the graph.
        if self._kept == [] or not isinstance(batch := trainer.batch, Batch):
            return
        spaces, kept = trainer.agent.spaces, []
        layout = spaces.observation_layout
        for leaf, part in zip(layout.leaves, layout.flatten(batch.observation), strict=True):
            if self._kept is None:
                # The padding of sets and of candidates may be anything.
                is_padded = leaf.item_axes or leaf is candidates_leaf(spaces)
                is_watched = leaf.is_box and not (leaf.is_image or is_padded)
            else:
                is_watched = leaf.name in self._kept
            if is_watched:
                low, high = (x.astype(leaf.dtype) for x in (leaf.space.low, leaf.space.high))
                if not np.any(((part < low) | (part > high))[batch.valid]):
                    kept.append(leaf.name)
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
