"""Complete steps that wait for a batch, and their places in it. No TensorFlow."""

import collections
from collections.abc import Mapping
from typing import Any

from tfrl.online.steps import Step


class Backlog:
    """Lays the steps of any number of episodes into `width` columns of `length` rows.

    Each episode's steps stay together, and the episode that has waited longest goes first.

    Args:
        piece: How many steps in a row an episode should have in a column. Up to `max_reserve`
            steps are held back for that, beyond a batch.
        clears_memory: Whether a column's memory starts from zero after each piece, so that only
            its first piece can be from the middle of an episode.
    """

    def __init__(
        self, length: int, width: int, *, piece: int, max_reserve: int, clears_memory: bool
    ) -> None:
        self._length, self._width = length, width
        self._piece, self._max_reserve, self._clears_memory = piece, max_reserve, clears_memory
        self._queues: collections.OrderedDict[int, collections.deque[Step]] = (
            collections.OrderedDict()
        )
        self._steps: dict[str, Step] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def get(self, decision: str) -> Step | None:
        return self._steps.get(decision)

    def add(self, step: Step) -> None:
        if step.episode not in self._queues:
            self._queues[step.episode] = collections.deque()
        self._queues[step.episode].append(step)
        self._steps[step.id] = step

    def remove(self, step: Step) -> None:
        queue = self._queues[step.episode]
        queue.remove(step)
        del self._steps[step.id]
        if not queue:
            del self._queues[step.episode]

    def has_batch(self, open_episodes: int) -> bool:
        # Episodes that take turns are on average halfway through their next piece.
        crowd = max(min(len(self._queues), open_episodes) - self._width, 0)
        reserve = min(crowd * (self._piece // 2), self._max_reserve)
        return len(self._steps) >= self._length * self._width + reserve

    def take_columns(self) -> list[list[Step]]:
        """Each is `length` long, unless no waiting step could go on with its memory."""
        return [self._take_column() for _ in range(self._width)]

    def state_dict(self) -> dict[str, Any]:
        return {"steps": [step.to_data() for queue in self._queues.values() for step in queue]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._queues, self._steps = collections.OrderedDict(), {}
        for data in state["steps"]:
            self.add(Step.from_data(data))

    def _take_column(self) -> list[Step]:
        column: list[Step] = []
        while len(column) < self._length and (step := self._next_after(column)):
            self.remove(step)
            column.append(step)
        return column

    def _next_after(self, column: list[Step]) -> Step | None:
        heads = (queue[0] for queue in self._queues.values())
        if not column:
            return next(heads, None)
        last = column[-1]
        own = self._queues.get(last.episode)
        if own and (not self._clears_memory or (own[0].follows(last) and not last.has_ended)):
            return own[0]
        return next((x for x in heads if not (self._clears_memory and any(x.state))), None)
