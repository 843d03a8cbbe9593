"""`read_log`, and its arguments for a later log. It imports pyarrow only when it is called."""

import numbers
from collections.abc import Mapping
from typing import Any

from tfrl.errors import UsageError, import_extra
from tfrl.logs.action_scale import StoredScale, with_action_scale
from tfrl.logs.archives import is_archive, read_archive
from tfrl.logs.columns import ColumnSpec, StoredRoles, parse_spec
from tfrl.logs.log import Log, StoredLimit

_ARGUMENTS = ("time_limit", "action_features", "encoding", "action_scale")


def read_log(
    source: Any,
    *,
    columns: ColumnSpec = None,
    time_limit: int | None = None,
    action_features: Any = None,
    encoding: str | None = None,
    missing_reward: str | None = None,
    action_scale: str | None = None,
) -> Log:
    """Reads logged steps and joins them into transitions. `print(log)` says what was inferred.

    Args:
        source: A CSV, JSON Lines, Parquet or Arrow file, compressed or not; a folder or pattern
            of such parts; arrays in a NumPy or HDF5 file; a data frame, a mapping of columns or a
            list of rows; a Minari dataset, its folder, or "minari:ID".
        columns: The roles of columns that are not recognised by name, as a mapping or as text:
            "action=item,reward=click,state=age,user_*".
        time_limit: Episodes of this many steps are truncated, not terminated. `None` infers it
            where the log has no flags; 0 says that there is none.
        action_features: A second table with a row of features for each action's id.
        encoding: The encoding of text files. `None` reads Unicode, or else Windows-1252 with a
            warning.
        missing_reward: In a log of `tfrl serve`, a decision without a reward earned "zero", or its
            reward is "unknown" and its episode is left out. `None` is what the server was told.
        action_scale: Continuous actions are in the action space's "units", and are clipped to its
            bounds; or they are "normalized", so that -1 and 1 stand for the bounds. With `None`,
            training asks where the log leaves that unclear.

    Raises:
        UsageError: Naming the file, row and column of a bad value, or what else is wrong.

    Returns:
        The transitions, which `train` takes as `data` and `ope` too.

    Examples:
        >>> rows = [{"age": 20 + i, "action": "ab"[i % 2], "click": i % 3 > 0} for i in range(6)]
        >>> tfrl.read_log(rows, columns="reward=click").reward.tolist()
        [0.0, 1.0, 1.0, 0.0, 1.0, 1.0]
    """
    import_extra("pyarrow", "logs")
    from tfrl.logs.assemble import assemble

    if time_limit is not None and not (
        isinstance(time_limit, numbers.Integral) and time_limit >= 0
    ):
        raise UsageError(
            f"time_limit must be a number of steps, or 0 for none; got {time_limit!r}."
        )
    if is_archive(source) and (not columns or isinstance(columns, StoredRoles)):
        log = read_archive(source, time_limit)
        if not {"action", "reward"} <= log.columns.keys():
            raise UsageError(f"{log.source} lacks actions or rewards. It can serve as demos.")
        if action_features is not None:
            raise UsageError(f"{log.source} takes no action_features. Save it as a table.")
        return with_action_scale(log, action_scale)
    log = assemble(
        source,
        parse_spec(columns),
        time_limit,
        action_features=action_features,
        encoding=encoding,
        missing_reward=missing_reward,
    )
    return with_action_scale(log, action_scale)


def arguments_like(
    reading: Mapping[str, Any], *, columns: ColumnSpec = None, **given: Any
) -> dict[str, Any]:
    """The arguments of `read_log` that read another log as a policy's own was read.

    `reading` is a `Log.reading`, or the arguments that a run stored. `columns` replaces the stored
    roles that it names, and any other `given` argument that is not `None` replaces the stored one.
    """
    arguments = {name: reading[name] for name in _ARGUMENTS if reading.get(name) is not None}
    for name, stored in (("time_limit", StoredLimit), ("action_scale", StoredScale)):
        if name in arguments:
            arguments[name] = stored(arguments[name])
    arguments |= {name: value for name, value in given.items() if value is not None}
    roles = StoredRoles(parse_spec(reading.get("columns")), parse_spec(columns))
    return {"columns": roles if reading else columns, **arguments}
