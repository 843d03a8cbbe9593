"""One step of a game, for all its agents, as a NumPy record. No TensorFlow.

A game crosses tfrl's vector environments as the bytes of such records, so stepping it in workers,
saving it and reaching its attributes work as they do for one agent.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.multiagent.roster import Roster
from tfrl.spaces.layout import Layout


class Observed:
    """What `count` games showed after a step or a reset: views `[count, ...]` of `memory`.

    Attributes:
        acts: `[count, agents]`: the agent must act now.
        seen: The agent was shown its observation. That completes any step that it had begun.
        reward: What the agent was paid since it was last seen.
        info: `[count, agents, keys]`: `number_at` of the agent's `info`, for each of `step_info`.
        terminated, truncated: The agent's own end.
        has_mask: `[count]`: some `info` held an action mask.
        observation: For each kind, its leaves `[count, agents of that kind, ...]`.
        mask: For each kind, `[count, agents of that kind, mask_size]`.
        state: The leaves of what a central critic sees.
    """

    def __init__(self, roster: Roster, info_size: int, memory: np.ndarray | None = None) -> None:
        agents, sizes = (len(roster.agents),), list(map(len, roster.by_kind()))
        state = [roster.state.observation_layout] if roster.state else []
        flags = [(bool, agents)] * 4
        self.memory, (own, self.mask, *rest) = _views(
            memory,
            [*flags, (np.float64, agents), (np.float32, (*agents, info_size)), (bool, ())],
            [(bool, (n, kind.mask_size)) for n, kind in zip(sizes, roster.kinds, strict=True)],
            *(_fields(k.observation_layout, n) for n, k in zip(sizes, roster.kinds, strict=True)),
            *map(_fields, state),
        )
        self.acts, self.seen, self.terminated, self.truncated = own[:4]
        self.reward, self.info, self.has_mask = own[4:]
        self.observation, self.state = rest[: len(sizes)], rest[-1] if state else []


class Actions:
    """What to do in `count` games: who `acts`, and for each kind the `leaves` of its actions."""

    def __init__(self, roster: Roster, count: int = 1) -> None:
        kinds = [
            [(leaf.space.dtype, (len(agents), *leaf.shape)) for leaf in kind.action_layout.leaves]
            for agents, kind in zip(roster.by_kind(), roster.kinds, strict=True)
        ]
        self.memory, ((self.acts,), *self.leaves) = _views(
            None, [(bool, (len(roster.agents),))], *kinds, count=count
        )


def slots_of(roster: Roster) -> np.ndarray:
    """Each agent's place among those of its kind."""
    slots = np.zeros(len(roster.agents), int)
    for agents in roster.by_kind():
        slots[agents] = range(len(agents))
    return slots


def _fields(layout: Layout, *lead: int) -> list[tuple[Any, tuple[int, ...]]]:
    return [(leaf.dtype, (*lead, *leaf.shape)) for leaf in layout.leaves]


def _views(
    memory: np.ndarray | None, *groups: Sequence[tuple[Any, tuple[int, ...]]], count: int = 1
) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """Bytes `[count, size]`, and a view of them for each type and shape in the `groups`."""
    fields = [("", dtype, shape) for group in groups for dtype, shape in group]
    record = np.dtype(fields, align=True)
    if memory is None:
        memory = np.zeros((count, record.itemsize), np.uint8)
    records = memory.view(record)[:, 0]
    views = iter(records[name] for name in record.names or ())
    return memory, [[next(views) for _ in group] for group in groups]
