"""How a policy's own log was read. It travels in `Spaces.features["reading"]`."""

from collections.abc import Mapping
from typing import Any

from tfrl.logs.action_scale import StoredScale
from tfrl.logs.columns import ColumnSpec, StoredRoles, parse_spec
from tfrl.spaces.description import Spaces

_ARGUMENTS = ("time_limit", "action_features", "encoding", "action_scale")


class StoredLimit(int):
    """The time limit in a policy's own log. It does not bind a log whose episodes are longer."""


def reading_arguments(
    spaces: Spaces, *, columns: ColumnSpec = None, **given: Any
) -> dict[str, Any]:
    """The keyword arguments of `read_log` with which the log behind `spaces` was read.

    `columns` replaces the stored roles that it names, and any other `given` argument that is not
    `None` replaces the stored one. A log that lacks a stored column is still read, with a warning
    where that changes its structure. Spaces that did not come from a log give only what is given.

    Example:
        >>> log = read_log("february.csv", **reading_arguments(model.spaces))
    """
    return arguments_like((spaces.features or {}).get("reading", {}), columns=columns, **given)


def arguments_like(
    reading: Mapping[str, Any], *, columns: ColumnSpec = None, **given: Any
) -> dict[str, Any]:
    """As `reading_arguments`, from a `Log.reading` or from the arguments that a run stored."""
    arguments = {name: reading[name] for name in _ARGUMENTS if reading.get(name) is not None}
    for name, stored in (("time_limit", StoredLimit), ("action_scale", StoredScale)):
        if name in arguments:
            arguments[name] = stored(arguments[name])
    arguments |= {name: value for name, value in given.items() if value is not None}
    roles = StoredRoles(parse_spec(reading.get("columns")), parse_spec(columns))
    return {"columns": roles if reading else columns, **arguments}
