"""Flattens columns of numbers, text, lists and sparse maps into one matrix of raw features."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.logs import limits, values
from tfrl.logs.columns import in_order, matches, natural_key
from tfrl.logs.log import listed
from tfrl.logs.precision import blurred_columns, narrowest, restored
from tfrl.logs.schema import OTHER_CATEGORY, Feature
from tfrl.logs.table import Column, is_list, to_mask

_ROWS_IN_CACHE = 8192
# Maps that hold less than this share of their keys are sparse.
_MIN_DENSITY = 0.75
_log = logging.getLogger("tfrl")


@dataclasses.dataclass(frozen=True)
class Features:
    """An `[n, F]` matrix, what its columns are, and what was noticed in making it."""

    matrix: np.ndarray
    features: tuple[Feature, ...]
    notes: tuple[str, ...]


def read_features(
    source: str,
    columns: Mapping[str, Column],
    rows: int,
    categorical: Sequence[str] = (),
    textual: Sequence[str] = (),
    *,
    precise: bool = False,
) -> Features:
    """Reads every number and text in `columns`. The keys of a lone list or map need no prefix.

    The matrix is float32; with `precise`, it is float64 if float32 would blur a feature.
    """
    features: list[Feature] = []
    vectors: list[np.ndarray] = []
    leaves, notes = [], []
    for column_name, column in columns.items():
        for path, leaf in _leaves(source, column):
            name = ".".join(path if path and len(columns) == 1 else [column_name, *path])
            limits.check_size(source, features=len(features) + 1, rows=rows)
            declared = matches(name, categorical) or matches(column_name, categorical)
            if declared or name in textual or not values.holds_numbers(leaf):
                spelled, respellings = (leaf, []) if declared else values.one_spelling(leaf)
                vector, categories, rare = _categories(spelled)
                feature = Feature(name, categories, exact=declared)
                if respellings:
                    feature = _with_spellings(feature, leaf)
                notes += respellings
                if rare:
                    notes.append(f"{name} has {rare:,} rare categories, which count as one.")
            else:
                remedy = f" (if the values are categories, add categorical={name} to columns)"
                vector, feature = values.floats(leaf, remedy=remedy), Feature(name)
            features.append(feature)
            vectors.append(vector)
            leaves.append(leaf)
    matrix = _side_by_side(vectors, rows)
    if not np.isfinite(matrix.min(initial=0)) or not np.isfinite(matrix.max(initial=0)):
        for leaf, infinite in zip(leaves, np.isinf(matrix).T, strict=True):
            leaf.refuse(infinite, "is infinite or too large")
    blurred = blurred_columns(matrix, vectors)
    if precise:
        return Features(restored(matrix, vectors, blurred), tuple(features), tuple(notes))
    for index in blurred:
        if len(np.unique(matrix[:, index])) < len(np.unique(vectors[index])):
            notes.append(
                f"Actions and their features are float32, which merges values of "
                f"{features[index].name!r}. Subtract a constant from it, or make it categorical."
            )
            _log.warning("%s", notes[-1])
    return Features(matrix, tuple(features), tuple(notes))


def read_dense(columns: Sequence[Column], source: str) -> Features:
    """Lists of numbers that are all present, one column after another; as many as an image has."""
    rows, width = sum(map(len, columns)), columns[0].type.list_size
    limits.check_size(source, features=1, rows=rows * width)
    parts = [pc.list_flatten(column.cells).to_numpy().reshape(-1, width) for column in columns]
    features = tuple(Feature(str(index)) for index in range(width))
    return Features(narrowest(np.concatenate(parts)), features, ())


def missing_note(features: Sequence[Feature], matrix: np.ndarray) -> list[str]:
    """Names the features that have missing values."""
    if not np.isnan(matrix.min(initial=0)):
        return []
    missing = np.isnan(matrix)
    names = [features[index].name for index in np.flatnonzero(missing.any(axis=0)).tolist()]
    return [f"{missing.sum():,} feature values are missing, in {listed(names)}."]


def _leaves(source: str, column: Column) -> Iterator[tuple[tuple[str, ...], Column]]:
    """The columns of single values inside `column`, each with the keys that lead to it."""
    column = values.decoded(column)
    if pa.types.is_struct(column.type):
        children = _struct_children(column)
    elif pa.types.is_map(column.type):
        children = _map_children(source, column)
    elif is_list(column.type):
        children = _list_children(source, column)
    else:
        yield (), column
        return
    for key, cells in children:
        for path, leaf in _leaves(source, column.holding(cells, key=key)):
            yield (key, *path), leaf


def _struct_children(column: Column) -> Iterator[tuple[str, pa.ChunkedArray]]:
    children = dict(zip(column.type.names, column.cells.flatten(), strict=True))
    rows = len(column) - column.cells.null_count
    counts = [len(column) - child.null_count for child in children.values()]
    sparse = sum(counts) < _MIN_DENSITY * rows * np.count_nonzero(counts)
    # The order in which sparse keys first appear depends on the order of the rows.
    for key in sorted(children, key=natural_key) if sparse else in_order(list(children)):
        yield key, children[key]


def _map_children(source: str, column: Column) -> Iterator[tuple[str, pa.Array]]:
    entry = pa.struct([column.type.key_field, column.type.item_field])
    entries, lengths = values.list_items(column.holding(column.cells.cast(pa.list_(entry))))
    keys, items = entries.cells.flatten()
    codes, distinct = values.labels(entries.holding(keys))
    limits.check_size(source, features=len(distinct), rows=len(column))
    position = np.full((len(distinct) + 1, len(column)), -1, np.int32)
    position[codes, np.repeat(np.arange(len(column)), np.maximum(lengths, 0))] = range(len(codes))
    rows = dict(zip(map(str, distinct.to_pylist()), position, strict=False))
    items = items.combine_chunks()
    for key in sorted(rows, key=natural_key):
        yield key, items.take(pa.array(rows[key], mask=rows[key] < 0))


def _list_children(source: str, column: Column) -> Iterator[tuple[str, pa.Array]]:
    items, lengths = values.list_items(column)
    present = lengths > 0
    width = int(np.bincount(lengths[present], minlength=1).argmax())
    limits.check_size(source, features=width, rows=len(column))
    column.refuse(present & (lengths != width), f"does not have {width} items, as other rows do")
    flat = items.cells.combine_chunks()
    if pa.types.is_floating(flat.type) and present.all():
        by_position = _transposed(flat.to_numpy(zero_copy_only=False).reshape(-1, width))
        yield from ((str(index), pa.array(row)) for index, row in enumerate(by_position))
        return
    starts = (np.cumsum(present) - 1) * width
    for index in range(width):
        yield str(index), flat.take(pa.array(starts + index, mask=~present))


def _categories(column: Column) -> tuple[np.ndarray, tuple[str, ...], int]:
    codes, distinct = values.labels(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    kept = np.sort(np.argsort(-counts, kind="stable")[: limits.MAX_CATEGORIES])
    recoded = np.full(len(distinct) + 1, OTHER_CATEGORY, np.float32)
    recoded[kept], recoded[-1] = np.arange(len(kept)), np.nan
    names = pc.cast(distinct.take(kept), pa.string())
    return recoded[codes], tuple(names.to_pylist()), len(distinct) - len(kept)


def _with_spellings(feature: Feature, column: Column) -> Feature:
    others = set(pc.unique(column.cells).drop_null().to_pylist()) - set(feature.categories or ())
    spellings = sorted(text for text in others if feature.code(text) >= 0)
    return dataclasses.replace(feature, spellings=tuple(spellings))


def _side_by_side(vectors: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """`np.stack(vectors, axis=1)`, several times faster for working within the cache."""
    matrix = np.empty((rows, len(vectors)), np.float32)

    def fill(start: int) -> None:
        block = slice(start, start + _ROWS_IN_CACHE)
        with np.errstate(over="ignore"):
            matrix[block] = np.array([vector[block] for vector in vectors], np.float32).T

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(fill, range(0, rows if vectors else 0, _ROWS_IN_CACHE)))
    return matrix


def _transposed(matrix: np.ndarray) -> np.ndarray:
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), _ROWS_IN_CACHE):
        result[:, start : start + _ROWS_IN_CACHE] = matrix[start : start + _ROWS_IN_CACHE].T
    return result


def is_present(column: Column) -> np.ndarray:
    """Which cells of a decoded column hold something: not null, an empty list or an empty map."""
    cells = column.cells
    if pa.types.is_struct(cells.type):
        children = [is_present(column.holding(child)) for child in cells.flatten()]
        return np.any([np.zeros(len(cells), bool), *children], axis=0)
    if is_list(cells.type):
        return values.list_items(column)[1] > 0
    return ~to_mask(pc.is_null(cells, nan_is_null=True))
