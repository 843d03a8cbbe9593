"""Checks the roles that columns get by name against their values, and asks where they disagree."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError
from tfrl.logs import values
from tfrl.logs.columns import (
    MASKS,
    NATIVE_HEADER,
    Roles,
    assign_roles,
    has_role,
    is_known_name,
    is_row_index,
    matches,
)
from tfrl.logs.dates import holds_dates
from tfrl.logs.log import listed
from tfrl.logs.schema import plain_name
from tfrl.logs.table import Table, is_list, is_text

_INDEX = re.compile(r"(\d+)\W?$")
_INFO = re.compile(r"(next)?infos?")
_INFO_MASK = re.compile(r"infos?\W?actionmask")
# In JSON, or as Python prints a map that holds a list or a NumPy array.
_MASK_IN_TEXT = r"""["']action_mask["']\s*:\s*(?:array\()?(?P<action_mask>\[[^\]]*\])"""


def find_roles(table: Table, spec: Roles) -> Roles:
    """The columns for each role. Dates and empty columns are features only if `spec` says so."""
    names = [
        field.name
        for field in table.rows.schema
        if not pa.types.is_null(field.type) or not field.name.startswith("Unnamed")
    ]
    roles = assign_roles(table.source, names, spec)
    if "step" not in spec and _is_constant(table, roles.get("step", ())):
        # ReAgent's `step` is the length of a transition, and `sequence_number` is its place.
        others = assign_roles(table.source, [n for n in names if n not in roles["step"]], spec)
        roles = others if "step" in others else roles
    if "step" not in spec and "step" in roles:
        _check_step(table, roles)
    if "state" not in spec and "state" in roles and "next_state" not in roles:
        _check_state(table, roles)
        roles["state"] = tuple(n for n in roles["state"] if not holds_dates(table.column(n)))
    if "episode" not in roles or "step" in roles:
        roles.pop("time", None)
    return {role: names for role, names in roles.items() if names}


def unused_columns(table: Table, roles: Roles) -> list[str]:
    used = {name for names in roles.values() for name in names} | {NATIVE_HEADER}
    return [name for name in table.rows.column_names if name not in used]


def with_masks_apart(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """Moves the `action_mask` of an observation that was logged whole into a column of its own.

    Returns the table, and the roles of the new columns.
    """
    changes = {}
    found: Roles = {}
    for role, mask_role in zip(("state", "next_state"), MASKS, strict=True):
        for name in roles.get(role, ()):
            cells = values.decoded(table.column(name)).cells
            if not pa.types.is_struct(cells.type):
                continue
            parts = dict(zip(cells.type.names, cells.combine_chunks().flatten(), strict=True))
            key = next((key for key in parts if plain_name(key) == "actionmask"), "")
            if key and is_list(parts[key].type):
                changes[f"{name}.{key}"], found[mask_role] = parts.pop(key), (f"{name}.{key}",)
                absent = pc.is_null(cells).combine_chunks()
                changes[name] = pa.StructArray.from_arrays(parts.values(), [*parts], mask=absent)
    return (table.changed(changes, "Applied the states' action_mask.") if found else table), found


def with_info_masks(table: Table, spec: Roles) -> tuple[Table, Roles]:
    """Makes a column of each `info.action_mask` that `spec` names. That info is then no feature."""
    named = [name for role in MASKS for name in spec.get(role, ())]
    for name in table.rows.column_names:
        inner = f"{name}.action_mask"
        if inner in named and (mask := _mask_in_info(table, name)) is not None:
            table = table.changed({inner: mask})
            if "state" not in spec:
                spec = spec | {"ignore": (*spec.get("ignore", ()), name)}
    return table, spec


def check_info_masks(table: Table, spec: Roles, roles: Roles, inner: Roles) -> None:
    """Loops log the info of the step before or of this one, so its mask may be of either state.

    `inner` are the roles that `with_masks_apart` found.
    """
    if (spec | roles).keys() & {*MASKS, "possible_actions"}:
        return
    settled = [*spec.get("ignore", ()), *spec.get("state", ())]
    names = [name for name in table.rows.column_names if not matches(name, settled)]
    found = [f"{name}.action_mask" for name in names if _mask_in_info(table, name) is not None]
    found = [name for name in names if _INFO_MASK.fullmatch(plain_name(name))] + found
    if found and {*inner.get("action_mask", ())} <= {*found}:
        raise UsageError(
            f"In {table.source}, {found[0]} may be the mask of the row's own state, or of the next "
            f"one, as env.step returns it. Add action_mask={found[0]} to columns for the first, "
            f"next_action_mask={found[0]} for the second, or action_mask= with no name for no mask."
        )


def _mask_in_info(table: Table, name: str) -> pa.ChunkedArray | None:
    if not _INFO.fullmatch(plain_name(name)):
        return None
    cells = table.rows[name]
    if is_text(cells.type):
        cells = pc.extract_regex(cells, _MASK_IN_TEXT)
    if not pa.types.is_struct(cells.type) or "action_mask" not in cells.type.names:
        return None
    mask = pc.struct_field(cells, "action_mask")
    return mask if mask.null_count < len(mask) else None


def _is_constant(table: Table, names: tuple[str, ...]) -> bool:
    if not names or not pa.types.is_integer(table.rows[names[0]].type):
        return False
    ends = pc.min_max(table.rows[names[0]])
    return bool(ends["min"] == ends["max"])


def _check_step(table: Table, roles: Roles) -> None:
    """`t` is a temperature or a treatment as often as a step, except in RLlib's layout."""
    (name,) = roles["step"]
    if (
        plain_name(name) == "t"
        and roles.get("episode") != ("eps_id",)
        and not _counts(table, roles)
    ):
        raise UsageError(
            f"In {table.source}, the column {name!r} may be each row's step in its episode, or a "
            f"feature such as a temperature. Add step={name} to columns for the first, or step= "
            "with no name for the second."
        )


def _counts(table: Table, roles: Roles) -> bool:
    """Whether the step column starts every episode at 0, or at 1, or rises within each one."""
    column = values.decoded(table.column(roles["step"][0]))
    if not values.holds_numbers(column) or holds_dates(column):
        return holds_dates(column)
    step = values.numbers(column)
    step, rows = step[~np.isnan(step)], np.flatnonzero(~np.isnan(step))
    if not len(step):
        return False
    if "episode" in roles:
        episode = values.labels(table.column(roles["episode"][0]))[0][rows]
        order = np.argsort(episode, kind="stable")
        step, is_first = step[order], np.diff(episode[order], prepend=-2) != 0
        if not is_first.all() and (np.diff(step)[~is_first[1:]] > 0).all():
            return True
    else:
        is_first = np.diff(step, prepend=np.inf) <= 0
    starts = np.minimum.reduceat(step, np.flatnonzero(is_first))
    return bool(starts[0] in (0, 1) and (starts == starts[0]).all())


def _check_state(table: Table, roles: Roles) -> None:
    """A list, a map or its elements are the whole state. `state_tax` may be one feature of many."""
    state = roles["state"]
    others = [
        name
        for name in unused_columns(table, roles)
        if not (is_row_index(name) or holds_dates(table.column(name)))
        # A second `context`, or an `item_id` beside the action, may be a feature too.
        and (not is_known_name(name) or has_role(name, "state", {}) or has_role(name, "action", {}))
        and table.rows[name].null_count < len(table)
    ]
    indices = [int(found[1]) for found in map(_INDEX.search, state) if found]
    is_spread = len(indices) == len(state) and min(indices) <= 1
    if not others or is_spread or all("." in name for name in state):
        return
    if len(state) > 1 or not pa.types.is_nested(values.decoded(table.column(state[0])).type):
        raise UsageError(
            f"In {table.source}, the state may be {listed(state)} alone, by name, or have "
            f"{listed(others)} too. Add state={','.join(state)} to columns for the first, or "
            f"state={','.join([*state, *others])} for the second."
        )
