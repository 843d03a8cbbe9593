"""Reads named arrays as columns: a data frame, a mapping, or D4RL's NumPy and HDF5 files."""

import contextlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfrl.errors import UsageError, import_extra
from tfrl.logs import limits
from tfrl.logs.columns import is_known_name
from tfrl.logs.log import listed
from tfrl.logs.native import array_to_arrow
from tfrl.logs.table import Table, is_list, to_arrow

_FRAME = "the data frame"
_HDF5 = b"\x89HDF"


def from_memory(source: Any) -> Table:
    """The columns that Arrow would give `source`, though a column may mix numbers and text."""
    if hasattr(source, "visititems"):
        return _as_steps(source.file.filename, _datasets(source))
    if not hasattr(source, "items"):
        if hasattr(source, "__arrow_c_stream__"):
            return Table.numbered(_FRAME, pa.table(source))
        if hasattr(source, "to_table"):
            return Table.numbered(_FRAME, source.to_table())
        raise UsageError(
            "A log is a path, a data frame, a mapping of columns, a list of rows or a Minari "
            f"dataset; got {type(source).__name__}."
        )
    items = [(str(k), cells) for k, cells in source.items() if not str(k).startswith("metadata/")]
    if hasattr(source, "index"):
        levels = [name for name in source.index.names if name is not None and name not in source]
        items += [(str(name), source.index.get_level_values(name)) for name in levels]
    columns = [_column(name, cells) for name, cells in items]
    lengths = {name: len(cells) for name, cells in items}
    if len(set(map(len, columns))) > 1:
        raise UsageError(f"The columns differ in length: {lengths}.")
    return Table.numbered(_FRAME, pa.table(columns, names=[name for name, _ in items]))


def is_array_file(path: Path) -> bool:
    """Whether `path` is an HDF5 file or a NumPy archive."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        start = file.read(4)
        names = zipfile.ZipFile(file).namelist() if start == b"PK\x03\x04" else []
        return start == _HDF5 or any(name.endswith(".npy") for name in names)
    return False


def read_arrays(path: Path) -> Table:
    """The arrays of a file that have a row for each step. Nothing is unpickled."""
    try:
        if not zipfile.is_zipfile(path):
            with import_extra("h5py", "logs").File(path) as file:
                return _as_steps(str(path), _datasets(file))
        with np.load(path, allow_pickle=False) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            limits.check_size(str(path), features=1, rows=size // 8)
            return _as_steps(str(path), {name: _member(archive, name) for name in archive})
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read {path}: it is damaged or incomplete ({error}).") from None


def without_views(rows: pa.Table) -> pa.Table:
    """Polars stores text as views, which most of Arrow's functions do not take."""
    schema = pa.schema(field.with_type(_plain_type(field.type)) for field in rows.schema)
    return rows if schema == rows.schema else rows.cast(schema)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if "string_view" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _plain_type(field.type) for field in kind})
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, pa.string())
    return pa.large_list(_plain_type(kind.value_type)) if is_list(kind) else pa.string()


def _column(name: str, cells: Any) -> Any:
    if isinstance(cells, Mapping) or not hasattr(cells, "__len__"):
        raise UsageError(f"The column {name!r} must be a sequence, got {type(cells).__name__}.")
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        return array_to_arrow(cells)
    if getattr(cells, "dtype", object) != np.dtype(object):
        return pa.array(cells, from_pandas=True)
    return to_arrow(list(cells), lambda index: f"{_FRAME}, row {index + 1}, column {name!r}")


def _member(archive: Any, name: str) -> Any:
    """An array, or an empty stand-in for one that holds pickled objects."""
    try:
        return np.asarray(archive[name])
    except (ValueError, MemoryError):
        return np.empty((), object)


def _datasets(group: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    group.visititems(found.__setitem__)
    return {name: item for name, item in found.items() if hasattr(item, "dtype")}


def _as_steps(source: str, arrays: Mapping[str, Any]) -> Table:
    """The arrays that have a role give the number of steps. Any of another length is left out."""
    lengths = {n: array.shape[0] if array.shape else 0 for n, array in arrays.items()}
    known = {name: length for name, length in lengths.items() if is_known_name(name)}
    if len(set(known.values())) > 1 or not all(known.values()):
        raise UsageError(
            f"{source} needs plain arrays with one row for each step, but their rows are {known}. "
            "Pickled objects are never loaded."
        )
    count = max((known or lengths).values(), default=0)
    kept = [n for n in arrays if lengths[n] == count > 0 and not n.startswith("metadata/")]
    kept = [name for name in kept if arrays[name].dtype.kind in "biufSUO"]
    limits.check_size(source, features=1, rows=sum(arrays[name].size for name in kept) // 2)
    columns = {}
    for name in kept:
        array = np.asarray(arrays[name])
        # A trailing axis of 1 is dropped, except from an action that is a vector of floats.
        if array.shape[1:] == (1,) and not (name.startswith("action") and array.dtype.kind == "f"):
            array = array[:, 0]
        columns[name] = array_to_arrow(array.astype(array.dtype.newbyteorder("="), copy=False))
    table = Table.numbered(source, pa.table(columns))
    skipped = [name for name in arrays if name not in columns]
    return table.changed({}, f"Skipped the arrays {listed(skipped)}.") if skipped else table
