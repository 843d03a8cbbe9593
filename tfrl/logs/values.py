"""Turns a column's cells into numbers, flags, labels or lists, naming any cell that is none."""

import logging
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.logs.identifiers import may_be_rounded
from tfrl.logs.json_table import load_cell, parse_lines
from tfrl.logs.schema import FLAG_WORDS, MISSING_WORDS, plain_text
from tfrl.logs.table import Column, Table, is_list, is_text, to_mask

_MISSING = pa.array(MISSING_WORDS)
_FLAG_WORDS, _FLAGS = pa.array(FLAG_WORDS.keys()), pa.array(FLAG_WORDS.values())
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Also numbers with units, signs or separators that are not read: they must not become categories.
_MEANT_AS_NUMBER = r"^[-+($€£'\s]*[.,]?\d[\d.,'\s\x{a0}\x{202f}]*(e[-+]?\d+)?[-%)$€£\s\x{a0}]*$"
# Text that begins with a tag in brackets, such as "[2024] spring", or is one word in brackets.
_TAGGED = r"""^[\[{](([^\[\]{}"',]*|\pL[^\[\]{}"]*)[\]}]\s*\S|\pL[\pL\d _-]*[\]}]$)"""
_ONE_KEYWORD = r"(?i)^\[((true|false|null|none|nan|inf)\s*)+\]$"
_SAMPLE_ROWS = 200
# NumPy, PyTorch, JAX and TensorFlow: np.float32(0.5), tensor([1., 2.], device='cuda:0').
_CALL = (
    r"\b(?:np\.\w+|[Aa]rray|tensor|tf\.Tensor)\(\s*(\[[^()]*\]|[^(),]*)"
    r"(?:,\s*\w+=(?:\([^()]*\)|[^(),]*))*\)"
)
_NUMBERS = r"((?:[-+\d.,e\s]|(?i:nan|inf|null))+)"
_TUPLE = rf"^\s*\({_NUMBERS}\)\s*$"
_POSTGRES_ARRAY = rf"^\s*\{{{_NUMBERS}\}}\s*$"
_log = logging.getLogger("tfrl")


def with_plain_cells(table: Table, names: Iterable[str]) -> Table:
    """Respells as plain lists the vectors that other programs print into the columns `names`."""
    changes = {}
    for name in (name for name in names if is_text(table.rows[name].type)):
        cells = table.rows[name]
        sample = cells.drop_null()[:_SAMPLE_ROWS]
        respellings = {_CALL: r"\1", _POSTGRES_ARRAY: r"[\1]"}
        # A tuple of whole numbers may be an action's name, and (1,234.50) is a negative amount.
        if _any_match(sample, r"\.") and _any_match(sample, r", |,\)"):
            respellings[_TUPLE] = r"[\1]"
        for pattern, replacement in respellings.items():
            if _any_match(sample, pattern):
                cells = changes[name] = pc.replace_substring_regex(cells, pattern, replacement)
    return table.changed(changes) if changes else table


def decoded(column: Column) -> Column:
    """The column without its storage encoding, and with lists and maps in text parsed."""
    cells = column.cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = cells.cast(cells.type.storage_type)
    if pa.types.is_decimal(cells.type) and not cells.type.scale:
        cells = cells.cast(pa.string())
    if pa.types.is_binary(cells.type):
        try:
            cells = cells.cast(pa.string())
        except pa.ArrowInvalid:
            column.refuse(to_mask(pc.is_valid(cells)), "is binary data, which cannot be read")
    column = column.holding(cells)
    if not is_text(cells.type):
        return column
    cells = pc.utf8_trim_whitespace(cells)
    nested = to_mask(pc.or_(pc.starts_with(cells, "["), pc.starts_with(cells, "{")))
    if column.is_literal or not nested.any():
        return column.holding(cells)
    tagged = pc.match_substring_regex(cells, _TAGGED)
    nested = nested & ~to_mask(pc.and_not(tagged, pc.match_substring_regex(cells, _ONE_KEYWORD)))
    absent = to_mask(pc.is_in(pc.utf8_lower(cells), _MISSING)) | to_mask(pc.is_null(cells))
    if not nested.any() or 2 * nested.sum() < (~absent).sum():
        return column.holding(cells)
    column.refuse(~nested & ~absent, "is not a list or map, as the rest of the column is")
    shortened = to_mask(pc.match_substring_regex(cells, r"[\d.\]][,\s]+\.\.\.[,\s]"))
    column.refuse(shortened, "was shortened when it was printed. Save arrays with tolist()")
    texts = pc.if_else(
        absent, "null", pc.replace_substring_regex(cells, r"[\r\n]", " ")
    ).to_pylist()
    lines = "".join(f'{{"cell":{text}}}\n' for text in texts).encode()
    return column.holding(parse_lines(column.name, lines, column.locate, load_cell).rows["cell"])


def holds_numbers(column: Column) -> bool:
    """Whether a decoded column is numeric, or is text of which most is meant as numbers."""
    if not is_text(column.type):
        return not pa.types.is_nested(column.type) and not pa.types.is_temporal(column.type)
    counts = pc.value_counts(column.cells)
    text = _respelled(counts.field("values"))
    numeric = to_mask(pc.match_substring_regex(text, f"{_MEANT_AS_NUMBER}|{_NUMBER}"))
    present = np.asarray(counts.field("counts")) * to_mask(pc.is_valid(text))
    return bool(2 * present[numeric].sum() >= present.sum())


def numbers(column: Column, *, remedy: str = "") -> np.ndarray:
    """The cells as finite float64 `[n]`, with NaN for a missing one."""
    result = floats(column, remedy=remedy).astype(np.float64)
    column.refuse(np.isinf(result), "is infinite")
    return result


def floats(column: Column, *, remedy: str = "") -> np.ndarray:
    """As `numbers`, but of any precision, possibly infinite, and not copied if it need not be."""
    column = decoded(column)
    cells = column.cells
    if is_text(cells.type):
        cells = _respelled(cells)
        bad = ~to_mask(pc.match_substring_regex(cells, _NUMBER), null=True)
        column.refuse(bad, f"is not a number{remedy}")
    elif not holds_numbers(column):
        column.refuse(to_mask(pc.is_valid(cells)), "is not a single number")
        cells = pa.chunked_array([pa.nulls(len(cells))])
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy()


def flags(column: Column) -> np.ndarray:
    """The cells as booleans `[n]`; a missing one is false."""
    result = np.nan_to_num(numbers(column, remedy=", true or false"))
    column.refuse((result != 0) & (result != 1), "is not true, false, 1 or 0")
    return result == 1


def labels(column: Column) -> tuple[np.ndarray, pa.Array]:
    """The index `[n]` of each cell among the sorted distinct values, and those values.

    A missing cell has index -1. Shorter text sorts first, so "2" comes before "10".
    """
    column = decoded(column)
    cells = column.cells
    if pa.types.is_nested(cells.type):
        column.refuse(to_mask(pc.is_valid(cells)), "is not a single name or number")
    if cells.null_count == len(cells):
        return np.full(len(cells), -1), pa.array([], pa.string())
    encoded = pc.dictionary_encode(cells).combine_chunks()
    distinct = encoded.dictionary
    if may_be_rounded(distinct):
        message = (
            "%s holds identifiers as floating-point numbers, which may have merged some. Store "
            "them as integers or text."
        )
        _log.warning(message, column.name)
    if is_text(cells.type):
        keys = pa.table({"length": pc.utf8_length(distinct), "text": distinct})
        order = np.asarray(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]))
        absent = to_mask(pc.equal(distinct, ""))
    else:
        order = np.asarray(pc.sort_indices(distinct))
        absent = to_mask(pc.is_null(distinct, nan_is_null=True))
    order = order[~absent[order]]
    rank = np.full(len(distinct) + 1, -1)
    rank[order] = np.arange(len(order))
    return rank[np.asarray(pc.fill_null(encoded.indices, -1))], distinct.take(order)


def one_spelling(column: Column) -> tuple[Column, list[str]]:
    """Respells text that differs only in case as its commonest form; returns notes on it too."""
    if not is_text(column.type):
        return column, []
    counts = pc.value_counts(column.cells.drop_null()).to_pylist()
    commonest: dict[str, str] = {}
    for item in sorted(counts, key=lambda item: (-item["counts"], item["values"])):
        commonest.setdefault(plain_text(item["values"]), item["values"])
    if len(commonest) == len(counts):
        return column, []
    old = [item["values"] for item in counts]
    new = [commonest[plain_text(text)] for text in old]
    rare, usual = min(pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
    note = f"Read {rare!r} as {usual!r}, and so on; list a column as categorical to keep its case."
    return column.holding(pa.array(new).take(pc.index_in(column.cells, pa.array(old)))), [note]


def list_items(column: Column) -> tuple[Column, np.ndarray]:
    """The items of all lists in a row, and each list's length `[n]` (-1 where there is none)."""
    column = decoded(column)
    cells = column.cells
    if is_text(cells.type):
        text = pc.if_else(pc.equal(cells, ""), None, cells)
        cells = pc.split_pattern_regex(text, r"\s*[|;,]\s*")
    if not is_list(cells.type):
        column.refuse(to_mask(pc.is_valid(cells)), "is not a list")
        cells = pa.chunked_array([pa.nulls(len(cells), pa.list_(pa.null()))])
    lengths = np.asarray(pc.fill_null(pc.list_value_length(cells), -1))
    ends = np.cumsum(np.maximum(lengths, 0))

    def locate(index: int) -> str:
        return column.locate(int(np.searchsorted(ends, index, "right")))

    return Column(pc.list_flatten(cells), locate, column.name, column.is_literal), lengths


def padded(items: np.ndarray, lengths: np.ndarray, fill: float, *, width: int = 0) -> np.ndarray:
    """Lays the items of `list_items` out as `[n, at least width]`."""
    width = max(width, int(lengths.max(initial=0)))
    result = np.full((len(lengths), width), fill, items.dtype)
    result[np.arange(width) < lengths[:, None]] = items
    return result


def _any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _respelled(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    text = pc.replace_substring(pc.utf8_lower(text), "\N{MINUS SIGN}", "-")
    text = pc.coalesce(_FLAGS.take(pc.index_in(text, _FLAG_WORDS)), text)
    return pc.if_else(pc.is_in(text, _MISSING), None, text)
