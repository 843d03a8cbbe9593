"""Puts rows in order, finds where episodes end and why, and links each row to its next state."""

import dataclasses
import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError
from tfrl.logs import values
from tfrl.logs.actions import Actions
from tfrl.logs.columns import Roles, is_row_index
from tfrl.logs.dates import holds_dates, read_times
from tfrl.logs.log import NO_ACTION, StoredLimit
from tfrl.logs.table import Column, Table, is_text

NO_ROW = -1
_SLOTS_PER_ROW = 8
_END_FLAGS = ("terminated", "truncated", "done")
_log = logging.getLogger("tfrl")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Links:
    """The table's N rows that have an action, in order, and what follows each.

    Attributes:
        row: The row of the table, `[N]`.
        next_row: The row that follows it in its episode, or -1, `[N]`.
        next_state: The row of `states` that it led to; its own where `has_next` is false, `[N]`.
    """

    row: np.ndarray
    next_row: np.ndarray
    next_state: np.ndarray
    has_next: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    time_gap: np.ndarray
    breaks: int
    time_limit: int | None
    notes: tuple[str, ...]


class Joiner:
    """Joins a table's n rows into transitions.

    `states` is `[n, F]`, or `[2 n, F]` with the rows' own next states in its second half.
    """

    def __init__(
        self, table: Table, roles: Roles, states: np.ndarray, actions: Actions, reward: np.ndarray
    ) -> None:
        self._table, self._roles, self._states = table, roles, states
        self._actions, self._reward = actions, reward
        self._holds_next = len(states) > len(table)
        self._own_next = (
            _any_value(states[len(table) :]) if self._holds_next else np.zeros(len(table), bool)
        )
        self._notes: list[str] = []
        self._flags = {
            role: values.flags(self._column(role)) for role in _END_FLAGS if role in roles
        }
        if "not_done" in roles:
            column = self._column("not_done")
            self._flags.setdefault(
                "done", ~values.flags(column) & ~np.isnan(values.numbers(column))
            )
        self._clock_role = next((role for role in ("step", "time") if role in roles), None)
        self._clock, self._counts_steps = self._read_clock()

    def join(self, time_limit: int | None) -> Links:
        order, first = self._sorted_episodes() if "episode" in self._roles else self._file_order()
        acted = self._actions.acted[order]
        closes = np.append(first[1:], True)
        if not acted.all():
            stray = np.zeros(len(self._table), bool)
            stray[order[~acted & ~closes]] = True
            self._column("action").refuse(stray, "is no action, and the episode goes on after it")
            if (~acted & first).any():
                self._notes.append(
                    f"Dropped {(~acted & first).sum():,} episodes without an action."
                )
        row = order[acted]
        next_row = np.where(closes, NO_ROW, np.roll(order, -1))[acted]
        gap, broken = self._gaps(row, next_row)
        next_row[broken] = NO_ROW
        closing = (next_row != NO_ROW) & ~self._actions.acted[next_row]
        if closing.any():
            self._notes.append(f"{closing.sum():,} rows without an action hold a final state.")
        flags = {role: flag[row] | (closing & flag[next_row]) for role, flag in self._flags.items()}
        last = closing | (next_row == NO_ROW)
        early = np.any([np.zeros_like(last), *flags.values()], axis=0) & ~last
        if early.any():
            self._notes.append(f"{early.sum():,} episodes go on after their end, and were split.")
            next_row[early] = NO_ROW
        last |= early
        has_next = (next_row != NO_ROW) | self._own_next[row]
        next_state = np.where(next_row != NO_ROW, next_row, row)
        if self._holds_next:
            next_state = np.where(self._own_next[row], row + len(self._table), next_state)
        terminated, time_limit = self._terminated(row, last, broken, has_next, flags, time_limit)
        unusable = last & ~terminated & ~has_next
        if unusable.any():
            self._notes.append(
                f"{unusable.sum():,} truncated episodes lack a final state: their last rows count "
                "in returns, but no value is bootstrapped from them."
            )
        return Links(
            row=row,
            next_row=next_row,
            next_state=next_state,
            has_next=has_next,
            terminated=terminated,
            truncated=last & ~terminated,
            time_gap=gap.astype(np.float32),
            breaks=int(broken.sum()),
            time_limit=time_limit,
            notes=tuple(self._notes),
        )

    def _column(self, role: str) -> Column:
        return self._table.column(self._roles[role][0])

    def _read_clock(self) -> tuple[np.ndarray | None, bool]:
        """What orders the rows of an episode, and whether its differences count steps."""
        if self._clock_role is None:
            return None, False
        column = values.decoded(self._column(self._clock_role))
        numeric = values.holds_numbers(column) and not holds_dates(column)
        if numeric:
            clock = values.numbers(column)
            if np.abs(np.nan_to_num(clock)).max() >= 2**53:
                clock = self._from_episode_start(column, clock)
        else:
            rank, _ = values.labels(read_times(column) if is_text(column.type) else column)
            clock = np.where(rank < 0, np.nan, rank)
        column.refuse(
            np.isnan(clock) & self._actions.acted, "gives the row no place in its episode"
        )
        return np.where(np.isnan(clock), np.inf, clock), numeric and self._clock_role == "step"

    def _from_episode_start(self, column: Column, rounded: np.ndarray) -> np.ndarray:
        """Whole numbers too long for float64, less one of the same episode so that they fit."""
        rows = np.flatnonzero(~np.isnan(rounded))
        try:
            exact = column.cells.take(rows).cast(pa.decimal128(37, 0))
        except pa.ArrowException:
            return rounded
        episode = np.zeros(len(rows))
        if "episode" in self._roles:
            episode = values.labels(self._column("episode"))[0][rows]
        _, first, index = np.unique(episode, return_index=True, return_inverse=True)
        clock = rounded.copy()
        clock[rows] = pc.subtract(exact, exact.take(first[index])).cast(pa.float64())
        return clock

    def _sorted_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        column = self._column("episode")
        episode, _ = values.labels(column)
        column.refuse(episode < 0, "names no episode")
        order = _sort(episode, self._clock)
        first = np.diff(episode[order], prepend=-1) != 0
        if self._clock is None:
            self._notes.append("There is no step column: an episode's rows keep the file's order.")
            return order, first
        clock = self._clock[order]
        repeated = ~first & (clock == np.roll(clock, 1))
        if repeated.any() and self._counts_steps:
            self._check_copies(order[repeated], np.roll(order, 1)[repeated])
        elif repeated.any():
            tied = repeated | np.roll(repeated, -1)
            repeated[tied] = self._are_copies(order[tied])
        if repeated.any():
            self._notes.append(f"Dropped {repeated.sum():,} rows that repeat another.")
        return order[~repeated], first[~repeated]

    def _are_copies(self, rows: np.ndarray) -> np.ndarray:
        """Which rows equal an earlier one. Steps may share a time, so every column counts."""
        table, codes = self._table.rows, []
        for name in table.column_names:
            cells = table[name].take(rows).combine_chunks()
            cells = getattr(cells, "storage", cells)  # Such as the bytes of a UUID.
            is_opaque = pa.types.is_nested(cells.type) or pa.types.is_null(cells.type)
            if not (is_opaque or is_row_index(name)):
                codes.append(pc.fill_null(pc.dictionary_encode(cells).indices.cast("int64"), -1))
        matrix = np.column_stack([self._states[rows], self._actions.chosen[rows], *codes])
        whole = np.ascontiguousarray(matrix).view(f"V{matrix[0].nbytes}").ravel()
        return ~np.isin(np.arange(len(rows)), np.unique(whole, return_index=True)[1])

    def _check_copies(self, rows: np.ndarray, earlier: np.ndarray) -> None:
        differs = np.zeros(len(rows), bool)
        for array in (self._states, self._actions.chosen, self._reward):
            differs |= ~_same(array[rows], array[earlier])
        if differs.any():
            one, other = sorted((rows[differs][0], earlier[differs][0]))
            raise UsageError(
                f"{self._column('step').locate(other)}: this episode has this step already, with "
                f"other values, in {self._table.locate(one)}. Each episode needs its own id."
            )

    def _file_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Without ids, episodes end at a flag, a restarting step or a jump in state."""
        count = len(self._table)
        order = np.arange(count)
        ends = np.any([np.zeros(count, bool), *self._flags.values()], axis=0)
        # The row that holds a final state comes after the row with the flag.
        ends = (ends & np.append(self._actions.acted[1:], True)) | ~self._actions.acted
        if self._clock is not None and self._counts_steps:
            ends[:-1] |= self._clock[1:] <= self._clock[:-1]
        if self._holds_next:
            ends[:-1] |= ~_same(self._states[count:-1], self._states[1:count])
        elif not self._flags and not (self._counts_steps and ends.any()):
            self._notes.append("There are no episodes: each row is a one-step (bandit) decision.")
            return order, np.ones(count, bool)
        self._notes.append("There is no episode column: episodes follow the file's order.")
        return order, np.append(True, ends[:-1])

    def _gaps(self, row: np.ndarray, next_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time to each next state, and where rows are missing before the following row."""
        gap, broken = np.ones(len(row)), np.zeros(len(row), bool)
        if "time_gap" in self._roles:
            column = self._column("time_gap")
            stated = values.numbers(column)
            column.refuse(stated < 0, "is a negative time")
            gap = np.nan_to_num(stated[row], nan=1)
        if self._clock is not None and self._counts_steps:
            apart = self._clock[next_row] - self._clock[row]
            uneven = np.flatnonzero((next_row != NO_ROW) & np.isfinite(apart) & (apart != gap))
            if self._holds_next:
                held = self._states[len(self._table) + row[uneven]]
                broken[uneven] = ~_same(held, self._states[next_row[uneven]])
                broken &= self._own_next[row]
            if "time_gap" not in self._roles:
                gap[uneven] = np.where(broken[uneven], 1, apart[uneven])
        if broken.any():
            self._notes.append(
                f"Rows are missing in {broken.sum():,} places; episodes are cut there."
            )
        if (gap != 1).any():
            self._notes.append(
                f"{(gap != 1).sum():,} transitions do not last one step (median "
                f"{np.median(gap):g}, longest {gap.max():g}); each is discounted by gamma to the "
                "power of its length. A column that should only order rows takes the role time."
            )
        return gap, broken

    def _terminated(
        self,
        row: np.ndarray,
        last: np.ndarray,
        broken: np.ndarray,
        has_next: np.ndarray,
        flags: dict[str, np.ndarray],
        time_limit: int | None,
    ) -> tuple[np.ndarray, int | None]:
        """Which transitions are terminal, and the time limit that was given or inferred."""
        ends = np.flatnonzero(last)
        lengths = np.diff(ends, prepend=-1)
        if time_limit and lengths.max() > time_limit:
            problem = (
                f"{self._table.locate(row[ends[lengths.argmax()]])} ends an episode of "
                f"{lengths.max():,} steps, more than the time limit of {time_limit:,}"
            )
            if not isinstance(time_limit, StoredLimit):
                raise UsageError(f"{problem}. Give this log's own time_limit, or 0 for none.")
            _log.warning("%s in the policy's own log, so that limit is not used.", problem)
            time_limit = None
        if "terminated" in flags:
            return flags["terminated"], time_limit
        next_offer = self._actions.offers.get("possible_next_actions")
        if "done" in flags:
            ended = flags["done"].copy()
        elif next_offer is not None:
            ended = last & (next_offer[row] == NO_ACTION).all(axis=1)
        elif self._holds_next and "episode" not in self._roles:
            self._notes.append(
                "No column marks terminal states: only rows without a next state are."
            )
            return ~has_next, time_limit
        else:
            ended = last & ~broken
        if "truncated" in flags:
            return ended & ~flags["truncated"], time_limit
        longest = lengths == lengths.max()
        # A log's only episode is taken as cut short too: nothing shows that the world stops.
        looks_like_limit = (longest.sum() > 1 or len(ends) == 1) and ended[ends[longest]].any()
        if time_limit is None and looks_like_limit:
            if "done" not in flags and has_next[ends[longest]].all():
                time_limit = int(lengths.max())
                self._notes.append(
                    f"Inferred a time limit of {time_limit:,} steps in {longest.sum():,} episodes. "
                    "If those end in a terminal state, set time_limit to 0."
                )
            elif lengths.max() > 1:
                self._notes.append(
                    f"The {longest.sum():,} longest episodes ({lengths.max():,} steps) are taken "
                    "to end in a terminal state. If a time limit cut them, set time_limit."
                )
        if time_limit:
            ended[ends[lengths == time_limit]] = False
        return ended, time_limit


def _sort(episode: np.ndarray, clock: np.ndarray | None) -> np.ndarray:
    if clock is None:
        return np.argsort(episode, kind="stable")
    finite = np.isfinite(clock)
    low, high = (clock[finite].min(), clock[finite].max()) if finite.any() else (0, 0)
    span = high - low + 2
    if (clock != np.round(clock)).any() or span * (episode.max() + 1) * len(clock) >= 2**62:
        return np.lexsort((clock, episode))
    key = episode * int(span) + np.minimum(clock - low, span - 1).astype(np.int64)
    if key.max() < _SLOTS_PER_ROW * len(key):
        # Where steps are dense and none repeats, each row's place is known without sorting.
        places = np.full(key.max() + 1, NO_ROW, np.int32)
        places[key] = np.arange(len(key), dtype=np.int32)
        if len(order := places[places != NO_ROW]) == len(key):
            return order.astype(np.int64)
    # Sorting one integer that also holds the row is several times faster than a stable sort.
    return np.sort(key * len(clock) + np.arange(len(clock))) % len(clock)


def _any_value(states: np.ndarray) -> np.ndarray:
    found = ~np.isnan(states[:, :1]).any(axis=1)
    found[~found] = ~np.isnan(states[~found]).all(axis=1)
    return found


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    equal = (first == second) | (np.isnan(first) & np.isnan(second))
    return equal.all(axis=tuple(range(1, equal.ndim)))
