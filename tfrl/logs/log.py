"""A log as arrays of transitions, and the report of what was inferred while reading it."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.schema import Schema

NO_ACTION = -1
_PER_TRANSITION = {"per_transition": True}


class StoredLimit(int):
    """The time limit in a policy's own log. It does not bind a log whose episodes are longer."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Log:
    """N transitions, sorted by episode and then by time. `print(log)` says what was inferred.

    Each state is stored once, in `states`; `observation` and `next_observation` gather from it.
    Likewise a chosen action is a row of the table of the M distinct actions, which
    `schema.action_names` names and `action_table` describes.

    Attributes:
        schema: The names and kinds of the features and actions.
        states: Raw features `[S, F]`: float32, or float64 where that would blur one.
        possible: The actions on offer in each state, `[S, K]` with -1 for an empty slot.
            `None` if all M always are, or if actions are continuous.
        action_table: The features of the distinct actions, float32 `[M, G]`, or `None`.
        state_index: The row of `states` in which each action was taken, `[N]`.
        next_state_index: The row that it led to, `[N]`; its own row where `has_next` is false.
        has_next: Whether the log holds the next state, `[N]`.
        action: Indices of distinct actions `[N]`, or continuous actions `[N, A]`.
        action_slot: The position of the action among those on offer, `[N]`.
        next_action: The following action, `[N]`; -1 if unknown or continuous.
        reward: `[N]`.
        propensity: The probability (or density) of the action when it was logged, or `None`.
        terminated: The episode ended here, and nothing more could be earned, `[N]`.
        truncated: The episode was cut here, `[N]`. Every episode ends with one of the two.
        time_gap: The time until the next state, in steps, `[N]`.
        info: For each column with the role `step_info`, its numbers, float32 `[N]`.
        source: The file or folder that was read.
        columns: The columns that were used for each role.
        notes: What else was inferred, filled in or dropped, and why.
        breaks: In how many places missing rows cut an episode in two.
        no_verdict: Why no policy can be called better or worse on this log, if that is so.
        action_parts: The names of a continuous action's numbers, where the log gave any.
        offer_order: Where actions have features and all are always on offer, the order `[S, M]` in
            which each state lists them; `None` if that is the order of `action_table`.
        reading: How it was read, as JSON: the `columns` of every role, the `unused` ones, and the
            `time_limit`, `action_features`, `encoding` and any `action_scale` that applied.
    """

    schema: Schema
    states: np.ndarray
    possible: np.ndarray | None
    action_table: np.ndarray | None
    state_index: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    next_state_index: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    has_next: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    action: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    action_slot: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    next_action: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    reward: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    propensity: np.ndarray | None = dataclasses.field(metadata=_PER_TRANSITION)
    terminated: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    truncated: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    time_gap: np.ndarray = dataclasses.field(metadata=_PER_TRANSITION)
    source: str
    columns: dict[str, tuple[str, ...]]
    notes: tuple[str, ...]
    breaks: int
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    no_verdict: str | None = None
    action_parts: tuple[str, ...] = ()
    offer_order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Log of {self.source}: {len(self)} transitions, {self.num_episodes} episodes>"

    def __str__(self) -> str:
        roles = "; ".join(f"{role}={listed(names)}" for role, names in self.columns.items())
        lines = [
            f"{len(self):,} transitions in {self.num_episodes:,} episodes, mean return "
            f"{self.returns.mean():.6g}; {self.terminated.sum():,} end in a terminal state and "
            f"{self.truncated.sum():,} are truncated.",
            f"Columns: {roles}.",
            f"States: {self._describe_states()}. Actions: {self._describe_actions()}.",
            *self.notes,
        ]
        return "\n  ".join([f"Read {self.source}:", *lines])

    @property
    def observation(self) -> np.ndarray:
        """The state of each transition, `[N, F]`."""
        return self.states[self.state_index]

    @property
    def next_observation(self) -> np.ndarray:
        """The next state of each transition, `[N, F]`."""
        return self.states[self.next_state_index]

    @property
    def continuous(self) -> bool:
        return self.schema.action_size is not None

    @property
    def num_actions(self) -> int:
        """M, the number of distinct actions; 0 if they are continuous."""
        if self.action_table is not None:
            return len(self.action_table)
        return len(self.schema.action_names or ())

    @property
    def lengths(self) -> np.ndarray:
        """The number of transitions in each episode, `[E]`."""
        return np.diff(np.flatnonzero(self.terminated | self.truncated), prepend=-1)

    @property
    def num_episodes(self) -> int:
        return len(self.lengths)

    @property
    def episode(self) -> np.ndarray:
        """The episode of each transition, counted from 0, `[N]`."""
        return np.repeat(np.arange(self.num_episodes), self.lengths)

    @property
    def step(self) -> np.ndarray:
        """The position of each transition in its episode, `[N]`."""
        lengths = self.lengths
        return np.arange(len(self)) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    @property
    def returns(self) -> np.ndarray:
        """The undiscounted return of each episode, `[E]`."""
        return np.bincount(self.episode, weights=self.reward)

    def offered(self, state_index: np.ndarray) -> np.ndarray:
        """The actions on offer in some rows of `states`, `[..., K]` with -1 for an empty slot."""
        if self.possible is not None:
            return self.possible[state_index]
        return np.broadcast_to(np.arange(self.num_actions), (*state_index.shape, self.num_actions))

    def select(self, episodes: Sequence[int] | np.ndarray) -> Self:
        """The log of the given episodes only, in their original order."""
        return self.keeping(np.isin(self.episode, episodes))

    def keeping(self, kept: np.ndarray) -> Self:
        """The log of the transitions that `kept [N]` marks. An episode is cut before each gap."""
        cut = kept & ~np.append(kept[1:], True) & ~(self.terminated | self.truncated)
        arrays = {
            field.name: getattr(self, field.name)[kept]
            for field in dataclasses.fields(self)
            if field.metadata == _PER_TRANSITION and getattr(self, field.name) is not None
        }
        arrays["truncated"] |= cut[kept]
        info = {name: numbers[kept] for name, numbers in self.info.items()}
        return dataclasses.replace(self, **arrays, info=info, breaks=self.breaks + int(cut.sum()))

    def split(self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Holds out a random `fraction` of the episodes; returns `(the rest, the held out)`."""
        if not 0 < fraction < 1:
            raise UsageError(f"The held-out fraction must be between 0 and 1, got {fraction}.")
        count = self.num_episodes
        if count < 2:
            raise UsageError(f"{self.source} has one episode, so none can be held out.")
        shuffled = np.random.default_rng(seed).permutation(count)
        held_out = min(max(round(fraction * count), 1), count - 1)
        return self.select(shuffled[held_out:]), self.select(shuffled[:held_out])

    def _describe_states(self) -> str:
        features = self.schema.features
        categorical = sum(feature.categories is not None for feature in features)
        names = listed([feature.name for feature in features])
        kinds = f", {categorical} of them categorical" if categorical else ""
        return f"{len(features)} features ({names}){kinds}"

    def _describe_actions(self) -> str:
        if self.continuous:
            return f"continuous, of length {self.schema.action_size}"
        text = f"{self.num_actions:,} distinct"
        if self.schema.action_names is not None:
            text += f" ({listed(self.schema.action_names)})"
        if self.schema.action_features is not None:
            text += f", with {len(self.schema.action_features)} features each"
        if self.possible is not None:
            text += f", up to {(self.possible != NO_ACTION).sum(axis=1).max()} on offer at a time"
        return text


def fingerprint(log: Log) -> str:
    """A digest of the log's content, by which a resumed run knows that it is unchanged."""
    digest = hashlib.sha256(repr(log.schema.action_names).encode())
    steps = (log.state_index, log.next_state_index, log.action, log.reward, log.terminated)
    for array in (log.states.astype(np.float32, copy=False), *steps, log.possible):
        if array is not None:
            digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return digest.hexdigest()


def listed(items: Sequence[object], *, most: int = 8) -> str:
    """A short list for a message: "a, b, c", or its first items, "...", and its last."""
    shown = items if len(items) <= most else [*items[: most - 2], "...", items[-1]]
    return ", ".join(str(item)[:60] for item in shown)
