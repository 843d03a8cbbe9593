"""Reads RLlib's offline data: a batch of steps on each line, and its packed arrays."""

import base64
import io
import pickle
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError
from tfrl.logs import limits
from tfrl.logs.columns import is_label, suggests_role
from tfrl.logs.json_table import load_lines
from tfrl.logs.log import listed
from tfrl.logs.table import Locator, Table, is_text, join_tables, to_arrow, to_mask

_BATCH = re.compile(rb'"type":\s*"(Sample|MultiAgent)Batch"|"rewards":\s*\[')
_PACKED = "BCJNG"  # The start of an LZ4 frame, in Base64.
_MAX_PACKED_BYTES = limits.MAX_CELLS


def holds_batches(start: bytes) -> bool:
    """Whether JSON Lines that begin with `start` are those of RLlib's `JsonWriter`."""
    first = start.partition(b"\n")[0]
    # Rows of one step may hold a list of rewards too, beside the reward itself.
    return bool(_BATCH.search(first)) and not re.search(
        rb'"reward"\s*:', first.partition(b'"infos"')[0]
    )


def read_batches(source: str, text: bytes, locate: Locator) -> Table:
    """One row for each step of each line's batch."""
    tables = []
    for index, batch in enumerate(load_lines(text, locate)):

        def locate_step(step: int, index: int = index) -> str:
            return f"{locate(index)}, step {step + 1}"

        table = Table(source, _steps(batch, locate_step), locate_step)
        # RLlib tags its batches, which may hold parts of episodes. Other lines are whole ones.
        if "type" not in batch and not any(is_label(n, {}) for n in table.rows.column_names):
            table = table.changed({"episode": pa.repeat(index, len(table))})
        tables.append(table)
    table = join_tables(source, tables)
    if {"eps_id", "agent_index"} <= set(table.rows.column_names):
        episode, agent = (table.rows[name].cast(pa.string()) for name in ("eps_id", "agent_index"))
        if len(pc.unique(agent)) > 1:
            episodes = pc.binary_join_element_wise(episode, agent, "/")
            return table.changed({"eps_id": episodes}, "Each agent has its own episodes.")
    return table


def unpacked(table: Table) -> Table:
    """Rows of one step, with the arrays that RLlib packed into text as lists."""
    if table.rows.column_names == ["item"] and pa.types.is_binary(table.rows["item"].type):
        raise UsageError(
            f"{table.source} holds packed episodes. In RLlib, set output_write_episodes=False."
        )
    changes = {}
    for name in {"obs", "new_obs", "actions"} & set(table.rows.column_names):
        column = table.column(name)
        if is_text(column.type) and to_mask(pc.starts_with(column.cells, _PACKED)).all():
            cells = [
                _unpack(text, column.locate, i) for i, text in enumerate(column.cells.to_pylist())
            ]
            changes[name] = to_arrow(cells, column.locate)
    return table.changed(changes) if changes else table


def _steps(batch: dict[str, Any], locate: Locator) -> pa.Table:
    if isinstance(policies := batch.get("policy_batches"), dict):
        if len(policies) != 1:
            raise UsageError(
                f"{locate(0)} holds the policies {listed(list(policies))}. Write a log for each."
            )
        (batch,) = policies.values()
    columns = {
        name: _cells(_unpack(value, locate, 0) if _is_packed(value) else value)
        for name, value in (batch.items() if isinstance(batch, dict) else ())
        if name != "infos"
    }
    if columns.get("rewards") is None:
        raise UsageError(f"{locate(0)} has no list of rewards, as a batch of RLlib's does.")
    count, kept = len(columns["rewards"] or ()), {}
    for name, cells in columns.items():
        if cells is not None and len(cells) == count:
            kept[name] = to_arrow(cells, lambda i, name=name: f"{locate(i)}, column {name!r}")  # type: ignore[misc]
        elif cells is None and is_label(name, {}):
            kept[name] = pa.repeat(str(batch[name]), count)
        elif suggests_role(name) and not name.startswith(("state_in", "state_out")):
            raise UsageError(f"{locate(0)}: {name} must be a list of {count}, as rewards is.")
    # Infos may hold anything, so only their masks are kept.
    infos = _cells(batch.get("infos")) or ()
    masks = [info.get("action_mask") if isinstance(info, dict) else None for info in infos]
    if len(masks) == count and any(masks):
        kept["infos.action_mask"] = to_arrow(masks, lambda i: f"{locate(i)}, column 'infos'")
    return pa.table(kept)


def _is_packed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PACKED)


def _cells(value: Any) -> list[Any] | None:
    """One cell a step, from a list or from a map of lists; `None` from anything else."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    parts = [_cells(part) or [] for part in value.values()]
    if len({len(part) for part in parts}) != 1:
        return None
    return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]


class _Call:
    """Stands in for whatever a pickle names, and only records the arguments."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing, so that a log cannot run code."""

    def find_class(self, module: str, name: str) -> type[_Call]:
        return type(name, (_Call,), {})


def _unpack(text: str, locate: Locator, index: int) -> Any:
    """The lists in Base64 of LZ4 of a pickled NumPy array, or of a map of such arrays."""
    try:
        stream = pa.input_stream(pa.py_buffer(base64.b64decode(text)), compression="lz4")
        data = bytearray()
        while len(data) < _MAX_PACKED_BYTES and (chunk := stream.read(1 << 16)):
            data += chunk
        return _lists(_InertUnpickler(io.BytesIO(data), encoding="latin1").load())
    except Exception:  # Damaged pickles raise errors of every kind.
        raise UsageError(
            f"{locate(index)} is packed, but not as an array of numbers. Write the log with "
            "output_compress_columns=[]."
        ) from None


def _lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lists(part) for key, part in value.items()}
    if type(value).__name__ == "_frombuffer":
        data, kind, shape, order = value.arguments[:4]
    else:
        _, shape, kind, by_columns, data = value.state
        order = "F" if by_columns else "C"
    dtype = np.dtype(kind.arguments[0]).newbyteorder(kind.state[1])
    if dtype.kind not in "biuf":
        raise TypeError
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype).reshape(shape, order=order).tolist()
