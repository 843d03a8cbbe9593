"""Notes the observations that a model learns from: each feature's range, and a sample."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.models.base import Model
from tfrl.models.inputs import Arrays
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.ranges import Ranges
from tfrl.training.callbacks import Callback
from tfrl.training.trainer import Trainer

_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS, _SAMPLE_BYTES = 512, 32, 2**21
# Steps wait until there are this many, since NumPy takes as long for one.
_CHUNK = 512
# The fractional parts of this number's multiples spread evenly, whatever an episode's length.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SEEN: "weakref.WeakKeyDictionary[Model, Seen]" = weakref.WeakKeyDictionary()


class Seen:
    """What one model has learned from. The result does not depend on when it is read.

    Attributes:
        saw_every_step: Whether it has had all steps of a run in an environment.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.saw_every_step = False
        self._spaces, self._ranges = spaces, Ranges(spaces)
        self._waiting: list[tuple[np.ndarray, Arrays]] = []
        self._waiting_steps = self._count = 0
        # The sample holds the steps of lowest rank.
        self._sample: Arrays = {}
        self._ranks = np.zeros(0)
        # An online learner is exported from another thread than the one that it learns in.
        self._lock = threading.RLock()

    @property
    def ranges(self) -> Ranges:
        self._take_waiting()
        return self._ranges

    def kept_bounds(self) -> list[str]:
        """The leaves that never left their declared bounds. Many environments do not keep those."""
        kept = self.ranges.within_declared_bounds()
        # An in-graph environment shows no step, so its ranges are a parent's or a prefill's.
        return kept if self.saw_every_step and self._count else []

    def sample(self) -> Arrays:
        """Steps from all over training: the leaves, with any `action_mask` and `state`."""
        self._take_waiting()
        return dict(self._sample)

    def add(self, batch: Batch) -> None:
        """Takes in the valid steps of a collector's batch."""
        spaces = self._spaces
        arrays = spaces.observation_layout.by_name(batch.observation)
        if batch.action_mask is not None and not spaces.mask_in_observation:
            arrays["action_mask"] = batch.action_mask
        if batch.state is not None:
            arrays["state"] = batch.state
        with self._lock:
            self._waiting_steps += batch.valid.size
            if self._waiting_steps < _CHUNK:  # A collector may write into the same arrays again.
                self._waiting.append((batch.valid.copy(), {k: x.copy() for k, x in arrays.items()}))
            else:
                self._take_waiting()
                self._take(batch.valid, arrays)

    def state_dict(self) -> dict[str, Any]:
        return {
            "ranges": self.ranges.to_dict(),
            "sample": self._sample,
            "ranks": self._ranks,
            "count": self._count,
            "saw_every_step": self.saw_every_step,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._waiting, self._waiting_steps = [], 0
        self.load_ranges(state)
        self._sample, self._ranks = dict(state["sample"]), state["ranks"]
        self._count, self.saw_every_step = state["count"], state["saw_every_step"]

    def load_ranges(self, state: Mapping[str, Any]) -> None:
        """Takes only the ranges of a `state_dict`."""
        self._ranges = Ranges.from_dict(self._spaces, state["ranges"])

    def _take_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting, self._waiting_steps = self._waiting, [], 0
            if waiting:
                valid = np.concatenate([own.ravel() for own, _ in waiting])
                joined = {
                    name: np.concatenate([_rows(arrays[name]) for _, arrays in waiting])[None]
                    for name in waiting[0][1]
                }
                self._take(valid[None], joined)

    def _take(self, valid: np.ndarray, arrays: Arrays) -> None:
        """`valid` is `[T, N]`, and so start the `arrays`."""
        if not (count := int(valid.sum())):
            return
        rows = {k: _rows(x) if count == valid.size else x[valid] for k, x in arrays.items()}
        self._ranges.widen(rows)
        ranks = np.arange(self._count, self._count + count) * _GOLDEN_RATIO % 1
        self._count += count
        row_bytes = sum(array[:1].nbytes for array in rows.values())
        size = min(max(_SAMPLE_BYTES // row_bytes, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        new = np.flatnonzero(ranks < (self._ranks[-1] if len(self._ranks) >= size else 1))
        if len(new):
            new = new[np.argsort(ranks[new])[:size]]
            ranks = np.append(self._ranks, ranks[new])
            kept = np.argsort(ranks)[:size]
            self._ranks = ranks[kept].astype(np.float64)
            self._sample = {
                name: np.concatenate([self._sample.get(name, array[:0]), array[new]])[kept]
                for name, array in rows.items()
            }


class SeenWatch(Callback):
    """Shows each batch of `learner` to the `Seen` of the model that learns from it."""

    changes_weights, logs_episodes, pause_every, state_name = False, False, None, "seen"

    def __init__(self, learner: Any) -> None:
        self._agents, self._seen = _agents_of(learner), seen_by_policy(learner)

    def on_train_begin(self, trainer: Trainer[Any]) -> None:
        for name, agent in self._agents.items():
            if not agent.steps:
                self._seen[name].saw_every_step = not agent.source.is_fixed
                self._seen[name].ranges.widen(agent.source.observations or {})

    def on_update(self, trainer: Trainer[Any], metrics: dict[str, float]) -> None:
        # The batches of an in-graph environment never leave the graph.
        batches = trainer.batch if isinstance(trainer.batch, dict) else {"": trainer.batch}
        for name, seen in self._seen.items():
            if (batch := batches.get(name)) is not None:
                seen.add(batch)

    def state_dict(self) -> dict[str, Any]:
        return {name: seen.state_dict() for name, seen in self._seen.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, seen in self._seen.items():
            seen.load_state_dict(state[name])


def seen_by(model: Model) -> Seen:
    """What `model` has learned from, as far as anything watched."""
    if model not in _SEEN:
        _SEEN[model] = Seen(model.spaces)
    return _SEEN[model]


def seen_by_policy(learner: Any) -> dict[str, Seen]:
    """For each policy of a team by its name, or for an agent under "". Text has none."""
    return {name: seen_by(agent.model) for name, agent in _agents_of(learner).items()}


def _agents_of(learner: Any) -> dict[str, Agent[Any, Any]]:
    return {"": learner} if isinstance(learner, Agent) else getattr(learner, "agents", {})


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *array.shape[2:])
