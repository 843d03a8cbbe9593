"""Builds a `Log` from a table: finds the roles, reads the values, and joins the rows."""

import os
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs import limits, values
from tfrl.logs.actions import Actions, read_actions, read_propensity
from tfrl.logs.columns import (
    STAND_IN,
    Roles,
    StoredRoles,
    assign_roles,
    describes_features,
    is_known_name,
    matches,
)
from tfrl.logs.episodes import Joiner, Links
from tfrl.logs.features import Features, missing_note, read_dense, read_features
from tfrl.logs.items import read_items
from tfrl.logs.log import NO_ACTION, Log, listed
from tfrl.logs.native import Header, read_header
from tfrl.logs.offers import listed_order, settle_offers
from tfrl.logs.roles import (
    check_info_masks,
    find_roles,
    unused_columns,
    with_info_masks,
    with_masks_apart,
)
from tfrl.logs.schema import Schema
from tfrl.logs.sources import load_table
from tfrl.logs.table import Table, join_columns
from tfrl.spaces.features import CANDIDATES

_REWARD_WITHOUT_ACTION = (
    "is a reward in a row without an action. Move it to the row of the action that earned it, or "
    "remove it. If a word such as NA names an action, add its column to categorical= in columns"
)
_NO_FIRST_OFFER = "the log does not say which actions were possible in the episodes' first steps"


def assemble(
    source: Any,
    spec: Roles,
    time_limit: int | None,
    *,
    action_features: Any = None,
    encoding: str | None = None,
    missing_reward: str | None = None,
    optional: tuple[str, ...] = (),
) -> Log:
    """Reads `source`. An `optional` role that no column plays gets a `STAND_IN` one of zeros."""
    table = load_table(source, spec, encoding, missing_reward)
    is_first_log = not isinstance(spec, StoredRoles)
    table, spec = with_info_masks(table, spec)
    if isinstance(spec, StoredRoles):
        names = table.rows.column_names
        spec = spec.for_table(table.source, names) if table.served is None else spec.given
    for role in optional:
        if role not in assign_roles(table.source, table.rows.column_names, spec, required=()):
            table = table.changed({STAND_IN % role: np.zeros(len(table), np.int8)})
            spec = {**spec, role: (STAND_IN % role,)}
    header = read_header(table)
    roles = find_roles(table, spec)
    unused = unused_columns(table, roles)
    categorical = tuple(dict.fromkeys([*spec.get("categorical", ()), *table.categorical]))
    read = (name for role in roles.keys() - {"episode", "ignore"} for name in roles[role])
    table = values.with_plain_cells(table, [n for n in read if not matches(n, categorical)])
    masks: Roles = {}
    if "action_mask" not in roles | spec and table.served is None:
        whole = table
        table, masks = with_masks_apart(table, roles)
        if is_first_log:
            check_info_masks(whole, spec, roles, masks)
    items = None
    # Candidates that were served came with their features, and without ids.
    has_features = table.served is not None and CANDIDATES in table.rows.column_names
    if action_features is not None and not has_features:
        catalogue = load_table(action_features, spec, encoding)
        id_column = (table.served or {}).get("columns", roles)["action"][0]
        items = read_items(catalogue, id_column, categorical)
    actions = read_actions(table, masks | roles, categorical, header, items)
    if items and actions.names is None:
        raise UsageError(
            f"{items.source} describes actions by id, but those of {table.source} have none."
        )
    if not actions.acted.any():
        raise UsageError(f"{table.source} has no action in its column {roles['action'][0]!r}.")
    rewards = table.column(roles["reward"][0])
    reward = values.numbers(rewards)
    rewards.refuse(actions.acted & ~(np.abs(reward) < np.finfo(np.float32).max), "is not a reward")
    rewards.refuse(~actions.acted & (np.nan_to_num(reward) != 0), _REWARD_WITHOUT_ACTION)
    propensity = read_propensity(table, roles, actions)
    states = _read_states(table, roles, categorical, header)

    links = Joiner(table, roles, states.matrix, actions, reward).join(time_limit)
    row, mask_names = links.row, _mask_names(roles, masks)
    possible, slot, offer_notes = settle_offers(actions, links, len(states.matrix))
    # A first step is then read as forced, which its propensity contradicts.
    lacks_first_offers = possible is not None and "possible_actions" not in actions.offers
    lacks_first_offers &= propensity is not None
    is_file = isinstance(action_features, str | os.PathLike)
    items_file = os.path.abspath(os.path.expanduser(action_features)) if is_file else None
    return Log(
        schema=Schema(
            features=states.features,
            action_names=actions.names,
            action_features=actions.features,
            action_size=actions.chosen.shape[1] if actions.slot is None else None,
            spaces=header.spaces,
        ),
        states=states.matrix,
        possible=possible,
        action_table=actions.table,
        action_parts=actions.parts,
        offer_order=listed_order(actions, links, len(states.matrix)),
        state_index=row,
        next_state_index=links.next_state,
        has_next=links.has_next,
        action=actions.chosen[row],
        action_slot=slot,
        next_action=_next_actions(actions, links),
        reward=reward[row],
        propensity=None if propensity is None else propensity[row],
        terminated=links.terminated,
        truncated=links.truncated,
        time_gap=links.time_gap,
        info={name: _step_info(table, name, actions)[row] for name in roles.get("step_info", ())},
        source=table.source,
        columns=roles,
        notes=(
            *table.notes,
            *([f"Columns not used: {listed(unused)}."] if unused else []),
            *actions.notes,
            *states.notes,
            *missing_note(states.features, states.matrix[: len(table)]),
            *links.notes,
            *offer_notes,
        ),
        breaks=links.breaks,
        no_verdict=table.no_verdict or (_NO_FIRST_OFFER if lacks_first_offers else None),
        reading={
            "columns": _resolved(roles, spec, categorical),
            "unused": unused,
            "time_limit": None if links.time_limit is None else int(links.time_limit),
            "action_features": items_file,
            "encoding": encoding,
            **({"mask_in_state": mask_names} if mask_names else {}),
            **({"layout": table.layout} if table.layout else {}),
            **({"served": table.served} if table.served else {}),
        },
    )


def _resolved(roles: Roles, spec: Roles, categorical: tuple[str, ...]) -> dict[str, list[str]]:
    """The roles as `columns` for the next log. The state is named even where it is empty."""
    given = {role: names for role, names in spec.items() if not names or describes_features(role)}
    found = {role: names for role, names in roles.items() if names != (STAND_IN % role,)}
    resolved = {"state": (), **given, **found} | (
        {"categorical": categorical} if categorical else {}
    )
    return {role: list(names) for role, names in resolved.items()}


def _mask_names(roles: Roles, inner: Roles) -> list[str]:
    """Where a request that is shaped like a row has its mask, unless that is `action_mask`."""
    if "action_mask" not in inner:
        return [name for name in roles.get("action_mask", ()) if not is_known_name(name)]
    # The keys of a lone map do not carry its column's name.
    lone = f"{roles['state'][0]}." if len(roles["state"]) == 1 else ""
    return [name.removeprefix(lone) for name in inner["action_mask"]]


def _read_states(
    table: Table, roles: Roles, categorical: tuple[str, ...], header: Header
) -> Features:
    """States and next states are read together, so that they share keys and categories."""
    groups = [roles.get("state", ()), *filter(None, [roles.get("next_state")])]
    if header.spaces and len(groups[0]) == 1:
        whole = [table.column(names[0]) for names in groups]
        if all(getattr(column.type, "list_size", 0) > limits.MAX_FEATURES for column in whole):
            return read_dense(whole, table.source)
    columns = {
        names[0]: join_columns([values.decoded(table.column(name)) for name in names])
        for names in zip(*groups, strict=True)
    }
    return read_features(
        table.source, columns, len(groups) * len(table), categorical, table.textual, precise=True
    )


def _step_info(table: Table, name: str, actions: Actions) -> np.ndarray:
    column = table.column(name)
    numbers = values.numbers(column, remedy=", which step_info needs")
    usable = np.abs(numbers) < np.finfo(np.float32).max
    column.refuse(actions.acted & ~usable, "is not a finite number, which step_info needs")
    return numbers.astype(np.float32)


def _next_actions(actions: Actions, links: Links) -> np.ndarray:
    result = np.full(len(links.row), NO_ACTION)
    if actions.slot is None:
        return result
    if actions.following is not None:
        result = actions.following[links.row]
    continues = ~(links.terminated | links.truncated)
    return np.where(continues, actions.chosen[links.next_row], result)
