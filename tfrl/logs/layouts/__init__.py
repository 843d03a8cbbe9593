"""The layouts of other programs' logs, each turned into a table with one step a row."""

import dataclasses
from collections.abc import Callable

from tfrl.logs.columns import Roles, suggests_role
from tfrl.logs.layouts import reagent, rllib, vowpal_wabbit
from tfrl.logs.table import Locator, Table


def json_lines_reader(start: bytes, spec: Roles) -> Callable[[str, bytes, Locator], Table] | None:
    """The reader for JSON Lines that begin with `start`, if they are not plain rows."""
    if rllib.holds_batches(start) and spec.get("reward", ("rewards",)) == ("rewards",):
        return rllib.read_batches
    return vowpal_wabbit.read_events if vowpal_wabbit.holds_events(start, spec) else None


def one_step_a_row(table: Table) -> Table:
    """Undoes the conventions that a table of any format may follow."""
    return reagent.decoded(rllib.unpacked(_uncommented(table)))


def _uncommented(table: Table) -> Table:
    """`numpy.savetxt` writes "# " before the header, which hides the first column's role."""
    first, *others = table.rows.column_names
    name = first.removeprefix("# ")
    if name == first or name in others or not suggests_role(name):
        return table
    return dataclasses.replace(table, rows=table.rows.rename_columns([name, *others]))
