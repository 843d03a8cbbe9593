"""Reads the action of each row, the actions that were on offer, and the propensity."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError
from tfrl.logs import limits, values
from tfrl.logs.columns import STAND_IN, Roles, matches, natural_key
from tfrl.logs.features import is_present, read_features
from tfrl.logs.identifiers import MAX_LEVELS, NAME_WORDS, are_versions, exact_names
from tfrl.logs.items import Items
from tfrl.logs.log import NO_ACTION
from tfrl.logs.native import Header
from tfrl.logs.schema import Feature
from tfrl.logs.table import Column, Table, is_list, is_text, join_columns, to_mask

_OFFERS = {"possible_actions": "action_mask", "possible_next_actions": "next_action_mask"}
_ROUNDING = 1e-6
_IF_NAMES = " (if actions are names, list the column under categorical= in columns)"


@dataclasses.dataclass(kw_only=True)
class Actions:
    """The actions of a table's n rows. A choice is an index among the distinct actions, or -1.

    Attributes:
        chosen: Choices `[n]`, or continuous actions `[n, A]`.
        acted: Whether the row has an action, `[n]`.
        following: The choices in the `next_action` column, `[n]`.
        offers: The choices `[n, K]` in `possible_actions` and in `possible_next_actions`.
        slot: The position of each choice among those on offer, `[n]`.
        parts: The names of a continuous action's A numbers.
    """

    chosen: np.ndarray
    acted: np.ndarray
    following: np.ndarray | None = None
    offers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    slot: np.ndarray | None = None
    names: tuple[int, ...] | tuple[str, ...] | None = None
    features: tuple[Feature, ...] | None = None
    table: np.ndarray | None = None
    parts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.names or ()) if self.table is None else len(self.table)


def read_actions(
    table: Table, roles: Roles, categorical: Sequence[str], header: Header, items: Items | None
) -> Actions:
    """Reads actions that are continuous, numbered, named, or described by features."""
    columns = {name: values.decoded(table.column(name)) for name in roles["action"]}
    name, action = next(iter(columns.items()))
    lists = {
        role: values.list_items(table.column(roles[role][0])) for role in _OFFERS if role in roles
    }
    masks = {role: _mask(table, roles[mask]) for role, mask in _OFFERS.items() if mask in roles}
    following = [values.decoded(table.column(name)) for name in roles.get("next_action", ())]
    described = any(pa.types.is_nested(values.decoded(found).type) for found, _ in lists.values())
    is_map = pa.types.is_struct(action.type) or pa.types.is_map(action.type)
    named = matches(name, categorical)
    if len(columns) > 1 or header.continuous:
        return _continuous(table, columns)
    words = _words(table, roles, action)
    if described or is_map:
        actions = _described(table, action, following, lists, categorical)
        if not any(len(found) for found, _ in lists.values()) and _are_amounts(actions):
            note = "Read the actions' maps as continuous, since their fractions vary freely."
            return dataclasses.replace(_continuous(table, columns), notes=(note,))
    elif is_list(action.type) or not (named or lists or items or words or _is_discrete(action)):
        return _continuous(table, columns)
    else:
        widths = [mask.shape[1] for mask in masks.values()]
        if "action_probabilities" in roles and not lists:
            lengths = values.list_items(table.column(roles["action_probabilities"][0]))[1]
            widths.append(int(lengths.max()))
        count = header.action_count or max(widths, default=0)
        numbers = range(header.action_start, header.action_start + count)
        actions = _named(action, following, lists, numbers, items, words, as_text=named)
    for role, mask in masks.items():
        offer = actions.offers.get(role, np.arange(actions.count)[None])
        allowed = np.pad(mask, ((0, 0), (0, max(offer.shape[1] - mask.shape[1], 0))))
        actions.offers[role] = np.where(allowed[:, : offer.shape[1]], offer, NO_ACTION)
    _find_slots(action, actions)
    return actions


def read_propensity(table: Table, roles: Roles, actions: Actions) -> np.ndarray | None:
    """The logged probability of each row's action `[n]`; a density if actions are continuous."""
    role = next((r for r in ("propensity", "log_prob", "action_probabilities") if r in roles), None)
    if role is None:
        return None
    column = table.column(roles[role][0])
    if column.cells.null_count == len(column):
        return None
    if role != "action_probabilities":
        result = values.numbers(column)
    elif actions.slot is None or not (
        actions.offers or isinstance((actions.names or [""])[0], int)
    ):
        raise UsageError(
            f"{column.locate(0)}: the order of these probabilities is unknown, because actions "
            "are not numbered. Add a column of possible actions in that order, or of propensities."
        )
    else:
        found, lengths = values.list_items(column)
        width = int(actions.slot.max()) + 1
        every = values.padded(values.numbers(found), lengths, np.nan, width=width)
        unsummed = np.abs(np.nansum(every, axis=1) - 1) > 0.01 * np.maximum(lengths, 1)
        column.refuse(actions.acted & (unsummed | (every < 0).any(axis=1)), "does not sum to 1")
        result = every[np.arange(len(every)), actions.slot]
    if role == "log_prob":
        result = np.exp(np.clip(result, -700, 700))
    if actions.slot is None:
        column.refuse(actions.acted & ~(result > 0), "is not a density above 0")
        return result
    inside = (result > 0) & (result <= 1 + _ROUNDING)
    gives = "is not a propensity in" if role == "propensity" else "gives a propensity outside"
    column.refuse(actions.acted & ~inside, f"{gives} (0, 1]")
    return np.minimum(result, 1)


def _mask(table: Table, names: Sequence[str]) -> np.ndarray:
    """Booleans `[n, K]`, from a column of lists or from a column for each action."""
    if len(names) > 1:
        return np.stack([values.flags(table.column(name)) for name in names], axis=1)
    flags, lengths = values.list_items(table.column(names[0]))
    return values.padded(values.flags(flags), lengths, False)


def _is_discrete(action: Column) -> bool:
    if pa.types.is_integer(action.type) or not values.holds_numbers(action):
        return True
    numbers = np.nan_to_num(values.numbers(action, remedy=_IF_NAMES))
    return bool((numbers == np.round(numbers)).all()) or are_versions(action.cells)


def _words(table: Table, roles: Roles, action: Column) -> set[str]:
    """Words such as "none" among numbers that are actions: their rows have a reward."""
    if not is_text(action.type) or not values.holds_numbers(action):
        return set()
    text = pc.utf8_lower(action.cells)
    decided = to_mask(pc.is_in(text, pa.array(NAME_WORDS)))
    if not decided.any() or (len(pc.unique(text)) > MAX_LEVELS and not _is_discrete(action)):
        return set()
    for role in ("reward", "propensity"):
        if role in roles and roles[role] != (STAND_IN % role,):
            decided = decided & ~np.isnan(values.numbers(table.column(roles[role][0])))
    return set(pc.unique(text.filter(decided)).to_pylist())


def _are_amounts(actions: Actions) -> bool:
    """Whether maps hold a continuous action, as ReAgent logs one, and not a choice's features."""
    table, features = actions.table, actions.features or ()
    if table is None or any(f.categories is not None for f in features):
        return False
    many = len(table) > actions.acted.sum() / 2 or (len(features) == 1 and len(table) > MAX_LEVELS)
    # An absent key counts as 0, and a continuous action has every key.
    return bool(many and (table != np.round(table)).any() and (table != 0).mean() > 0.5)


def _continuous(table: Table, columns: dict[str, Column]) -> Actions:
    found = read_features(table.source, columns, len(table))
    missing = np.isnan(found.matrix)
    first = next(iter(columns.values()))
    if any(feature.categories is not None for feature in found.features):
        problem = "is part of an action that is not all numbers. A slate needs a row for each item"
        first.refuse(~missing.all(axis=1), problem)
    first.refuse(missing.any(axis=1) & ~missing.all(axis=1), "is part of an incomplete action")
    parts = tuple(feature.name for feature in found.features)
    return Actions(chosen=found.matrix, acted=~missing.all(axis=1), parts=parts)


def _named(
    action: Column,
    following: list[Column],
    lists: dict[str, tuple[Column, np.ndarray]],
    numbers: range,
    items: Items | None,
    words: set[str],
    *,
    as_text: bool,
) -> Actions:
    parts = [action, *following, *(found for found, _ in lists.values())]
    if items:
        parts.append(items.ids)
    joined = values.decoded(join_columns([values.decoded(part) for part in parts]))
    if not as_text and not pa.types.is_integer(joined.type) and values.holds_numbers(joined):
        joined = _numbered(joined, words)
    joined, notes = (joined, []) if as_text else values.one_spelling(joined)
    codes, distinct = values.labels(joined)
    if not pa.types.is_integer(distinct.type) and not is_text(distinct.type):
        distinct = distinct.cast(pa.string())
    names = distinct.to_pylist()
    if numbers and pa.types.is_integer(distinct.type) and not lists:
        index = np.append(np.asarray(distinct).astype(np.int64) - numbers.start, NO_ACTION)[codes]
        outside = (codes != NO_ACTION) & ((index < 0) | (index >= len(numbers)))
        joined.refuse(outside, f"is outside the possible actions, {numbers[0]} to {numbers[-1]}")
        codes, names = index, list(numbers)
    split = _split(codes, parts)
    actions = _assemble(split[0], split[1:], following, lists)
    actions.names, actions.notes = tuple(names), tuple(notes)
    if items:
        unknown = (codes != NO_ACTION) & ~np.isin(codes, split[-1])
        joined.refuse(unknown, f"is not among the actions in {items.source}")
        actions.features, actions.table = items.features, items.table(split[-1], len(names))
    return actions


def _numbered(column: Column, words: set[str]) -> Column:
    """Actions that are written as numbers, in one type that keeps them all apart."""
    floats = values.numbers(column, remedy=_IF_NAMES)
    if is_text(column.type):
        exact = exact_names(column.cells, words)
        if exact is not None:
            return column.holding(exact)
    whole = (np.abs(np.nan_to_num(floats)) < 2**53).all() and _is_discrete(column)
    cells = pa.array(floats, from_pandas=True)
    return column.holding(cells.cast(pa.int64()) if whole else cells)


def _described(
    table: Table,
    action: Column,
    following: list[Column],
    lists: dict[str, tuple[Column, np.ndarray]],
    categorical: Sequence[str],
) -> Actions:
    """Actions with features. The action column repeats them, or holds a position in the list."""
    by_position = not pa.types.is_nested(action.type)
    following = [] if by_position else following
    parts = [values.decoded(found) for found, _ in lists.values()]
    parts = parts if by_position else [action, *following, *parts]
    joined = join_columns(parts)
    found = read_features(table.source, {"action": joined}, len(joined), categorical, table.textual)
    order = sorted(range(len(found.features)), key=lambda i: natural_key(found.features[i].name))
    features = tuple(found.features[index] for index in order)
    matrix = found.matrix[:, order]
    # {"a": 1} and {"a": 1, "b": 0} are one action. Adding 0 turns -0.0 into 0.0.
    numeric = [feature.categories is None for feature in features]
    matrix = np.where(np.isnan(matrix) & numeric, 0, matrix) + np.float32(0)
    present = is_present(joined)
    codes = np.full(len(joined), NO_ACTION)
    distinct, codes[present] = _distinct_rows(matrix[present])
    split = _split(codes, parts)
    if by_position:
        actions = _assemble(np.full(len(table), NO_ACTION), split, [], lists)
        _choose_by_position(action, actions)
    else:
        actions = _assemble(split[0], split[1:], following, lists)
    actions.features, actions.table, actions.notes = features, distinct, found.notes
    _number_as_listed(actions)
    return actions


def _number_as_listed(actions: Actions) -> None:
    """Where every row lists all the actions in one order, their numbers are their positions."""
    offer = actions.offers.get("possible_actions", np.zeros((0, 1)))
    offer = offer[offer[:, 0] != NO_ACTION]
    if not len(offer) or sorted(offer[0]) != [*range(actions.count)] or (offer != offer[0]).any():
        return
    assert actions.table is not None
    number = np.append(np.argsort(offer[0]), NO_ACTION)
    actions.table, actions.chosen = actions.table[offer[0]], number[actions.chosen]
    actions.offers = {role: number.astype(np.int32)[own] for role, own in actions.offers.items()}
    actions.following = None if actions.following is None else number[actions.following]


def _distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and each row's index. One-hot rows come out in the order of their 1."""
    if not matrix.size:
        return matrix, np.zeros(len(matrix), np.int64)
    data = pa.py_buffer(np.ascontiguousarray(matrix))
    rows = pa.Array.from_buffers(pa.binary(matrix[0].nbytes), len(matrix), [None, data])
    index = np.asarray(rows.dictionary_encode().indices)
    distinct = np.empty((index.max() + 1, matrix.shape[1]), matrix.dtype)
    distinct[index] = matrix
    order = np.lexsort(-distinct.T[::-1])
    return distinct[order], np.argsort(order)[index]


def _split(codes: np.ndarray, parts: Sequence[Column]) -> list[np.ndarray]:
    return np.split(codes, np.cumsum([len(part) for part in parts])[:-1])


def _assemble(
    chosen: np.ndarray,
    others: list[np.ndarray],
    following: list[Column],
    lists: dict[str, tuple[Column, np.ndarray]],
) -> Actions:
    offers = {}
    for (role, (_, lengths)), codes in zip(lists.items(), others[len(following) :], strict=False):
        limits.check_size(f"The list of {role}", features=int(lengths.max()), rows=len(lengths))
        offers[role] = values.padded(codes.astype(np.int32), lengths, NO_ACTION, width=1)
    return Actions(
        chosen=chosen,
        acted=chosen != NO_ACTION,
        following=others[0] if following else None,
        offers=offers,
    )


def _choose_by_position(action: Column, actions: Actions) -> None:
    problem = "is neither the features of a possible action nor a position among them, from 0"
    if not values.holds_numbers(action) or "possible_actions" not in actions.offers:
        action.refuse(to_mask(action.cells.is_valid()), problem)
    offer = actions.offers.get("possible_actions", np.full((len(action), 1), NO_ACTION))
    position = values.numbers(action)
    actions.acted = ~np.isnan(position)
    fits = np.isin(position, np.arange(offer.shape[1]))
    actions.slot = np.where(fits, position, 0).astype(np.int64)
    actions.chosen = np.where(fits, offer[np.arange(len(offer)), actions.slot], NO_ACTION)
    action.refuse(actions.acted & (actions.chosen == NO_ACTION), problem)


def _find_slots(action: Column, actions: Actions) -> None:
    offer = actions.offers.get("possible_actions")
    if offer is None:
        actions.slot = actions.chosen
        return
    if actions.slot is None:
        actions.slot = np.argmax(offer == actions.chosen[:, None], axis=1)
    outside = offer[np.arange(len(offer)), actions.slot] != actions.chosen
    listed = (offer != NO_ACTION).any(axis=1)
    action.refuse(actions.acted & listed & outside, "is not among the row's possible actions")
