"""Keeps identifiers apart that a parser would take for the same number."""

import decimal
import re
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfrl.logs.schema import MISSING_WORDS
from tfrl.logs.table import is_list, is_text

# Of the words that mean a missing number, these may also be the name of an action.
NAME_WORDS = ("none", "-", "?")
# One number with more fractional values than this is an amount, not a list of choices.
MAX_LEVELS = 32
_PADDED = re.compile(r"0\d+")
_WHOLE = re.compile(r"[-+]?\d{1,200}(\.0*)?")


def may_be_rounded(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether these are whole numbers in a floating-point type that has too few digits for them."""
    if not (pa.types.is_float64(cells.type) or pa.types.is_float32(cells.type)):
        return False
    if _has_fraction(cells[:100]):  # Most columns show one at once, which saves a pass over them.
        return False
    limit = 2**53 if pa.types.is_float64(cells.type) else 2**24
    ends = pc.min_max(cells).as_py().values()
    large = any(limit <= abs(end or 0) < float("inf") for end in ends)
    return large and not _has_fraction(cells)


def _has_fraction(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.less(pc.floor(cells), cells)).as_py())


def may_be_versions(cells: pa.ChunkedArray) -> bool:
    """Whether fractions are so few that they may have been names, such as 1.1 and 1.10."""
    is_few = pa.types.is_floating(cells.type) and len(pc.unique(cells[:1000])) <= MAX_LEVELS
    return is_few and _has_fraction(cells)


def are_versions(cells: pa.ChunkedArray) -> bool:
    """Whether a few texts include two that only trailing zeros tell apart, as 1.1 and 1.10."""
    if not is_text(cells.type) or len(distinct := pc.unique(cells).drop_null()) > MAX_LEVELS:
        return False
    texts = [text for text in distinct.to_pylist() if re.fullmatch(r"\d+\.\d*[1-9]0*", text)]
    return len({text.rstrip("0") for text in texts}) < len(texts)


def exact_schema(rows: pa.Table) -> pa.Schema:
    """The table's schema, with decimals for the numbers that may have been rounded."""
    return pa.schema(zip(rows.column_names, map(_exact_type, rows.columns), strict=True))


def zero_padded(names: Sequence[str], sample: Sequence[Sequence[str]]) -> list[str]:
    """The columns in which a sample of rows has a number such as 007."""
    cells = (pair for row in sample for pair in zip(names, row, strict=False))
    return list({name for name, cell in cells if _PADDED.fullmatch(cell)})


def exact_names(texts: pa.ChunkedArray, words: Collection[str]) -> pa.ChunkedArray | None:
    """Text that is mostly numbers, as whole numbers or names that lose nothing.

    `words` are names although they could mean a missing number. Gives `None` where reading the
    text as floating-point numbers loses nothing either.
    """
    distinct = pc.unique(texts).drop_null()
    names = {text: _name(text, words) for text in distinct.to_pylist()}
    whole = [name for name in names.values() if isinstance(name, int)]
    digits = [text for text in names if text.isdecimal()]
    padded = len({names[text] for text in digits}) < len(digits) or are_versions(texts)
    if not (words or padded or any(abs(name) >= 2**53 for name in whole)):
        return None
    kind = pa.string()
    if not padded and not any(isinstance(name, str) for name in names.values()):
        fitting = [(pa.int64(), -(2**63), 2**63), (pa.uint64(), 0, 2**64)]
        kind = next((k for k, low, high in fitting if low <= min(whole) <= max(whole) < high), kind)
    if kind == pa.string():
        names = {text: text if text.isdecimal() else name for text, name in names.items()}
        names = {text: None if name is None else str(name) for text, name in names.items()}
    return pa.array(names.values(), kind).take(pc.index_in(texts, distinct))


def _name(text: str, words: Collection[str]) -> int | str | None:
    if text.lower() in MISSING_WORDS and text.lower() not in words:
        return None
    return int(decimal.Decimal(text)) if _WHOLE.fullmatch(text) else text


def _exact_type(cells: pa.ChunkedArray) -> pa.DataType:
    if pa.types.is_struct(cells.type):
        return pa.struct(zip(cells.type.names, map(_exact_type, cells.flatten()), strict=True))
    if is_list(cells.type):
        return pa.list_(_exact_type(pc.list_flatten(cells)))
    return pa.decimal128(38, 0) if may_be_rounded(cells) else cells.type
