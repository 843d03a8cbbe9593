"""Reads dates and times that are written as text, unless they are ambiguous."""

import contextlib
import datetime
import re

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.logs.table import Column, is_text, to_mask

_PAST_THE_HOUR = r":(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
# Two small numbers and then a year, as in 03/04/2025, but not the end of 2025/03/04 10:00.
_DAY_AND_MONTH = re.compile(r"(?<![\d:])(\d\d?)[-/._ ]+(\d\d?)[-/._ ]+(\d\d|\d{4})(?![\d:])")
# Short numbers make a date only as 3/4/25 does. The parser takes 1.2.3 and 4,5,6 for dates too.
_NOT_A_DATE = re.compile(r"[-+]?\d*[.,]?\d*|(?!\d\d?/\d\d?/\d\d$)(\d{1,3}[^\w:]+)+\d{1,3}")
# What a text leaves out is taken from a default, so a whole date reads the same with both.
_DEFAULTS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
_SAMPLE_ROWS = 200
_EXAMPLE = "a time like 2024-01-31 13:45:00"


def holds_dates(column: Column) -> bool:
    """Whether a column is of a temporal type, or is text whose first values are all dates."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not is_text(kind):
        return pa.types.is_temporal(kind)
    texts = set(column.cells.drop_null()[:_SAMPLE_ROWS].cast(kind).to_pylist()) - {""}
    return bool(texts) and all(_parse(text, day_first=False) for text in texts)


def read_times(column: Column) -> Column:
    """Text as values that sort in the order of time. An empty cell is missing."""
    cells = pc.if_else(pc.equal(column.cells, ""), None, column.cells)
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        with contextlib.suppress(pa.ArrowException):
            return column.holding(cells.cast(kind))
    present = to_mask(pc.is_valid(cells))
    # The parser is slow, so it gets each distinct hour once, and the rest is added afterwards.
    hours = pc.replace_substring_regex(cells, _PAST_THE_HOUR, ":00", max_replacements=1)
    encoded = pc.dictionary_encode(pc.fill_null(hours, "")).combine_chunks()
    texts, index = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
    day_first = _has_day_first(column, texts, index)
    times = [_parse(text, day_first=day_first) for text in texts]
    unread = np.array([time is None for time in times])[index]
    column.refuse(present & unread, f"is not a number, or {_EXAMPLE}")
    zoned = np.array([bool(time and time.tzinfo) for time in times])[index]
    column.refuse(present & ~zoned & zoned.any(), "has no time zone, though other rows do")
    starts = [t.replace(tzinfo=t.tzinfo or datetime.UTC).timestamp() if t else 0 for t in times]
    minute, second = map(_numbers, pc.extract_regex(cells, _PAST_THE_HOUR).flatten())
    microseconds = np.round((60 * minute + second) * 1e6).astype(np.int64)
    microseconds += np.array(starts, np.int64)[index] * 1_000_000
    return column.holding(pa.array(microseconds, mask=~present))


def _has_day_first(column: Column, texts: list[str], index: np.ndarray) -> bool:
    """03/04/2025 is read only if other rows show which number is the day."""
    found = map(_DAY_AND_MONTH.search, texts)
    first, second = np.array([(int(m[1]), int(m[2])) if m else (0, 0) for m in found]).T
    if (first > 12).any() == (second > 12).any():
        problem = f"is not a number, and may have the day or the month first. Write {_EXAMPLE}"
        column.refuse((first != second)[index], problem)
    return bool((first > 12).any())


def _parse(text: str, *, day_first: bool) -> datetime.datetime | None:
    """The time, if `text` has a year, a month and a day. Numbers and versions are no dates."""
    if len(text) > 80 or _NOT_A_DATE.fullmatch(text.strip()):
        return None
    # Logs mean by GMT+1 an hour east, and the parser would take it for an hour west.
    text = re.sub(r"(?:GMT|UTC)(?=[-+])", "", text)
    text = re.sub(r"(?<=\d)(_|[^\x00-\x7f])", " ", text)  # As in Chinese and Japanese dates.
    text, days = re.subn(r"(?<![\d:])24:", "00:", text)
    options = {"dayfirst": day_first and bool(_DAY_AND_MONTH.search(text)), "tzinfos": _zone}
    with contextlib.suppress(ValueError, OverflowError):
        one, other = (dateutil.parser.parse(text, default=day, **options) for day in _DEFAULTS)
        return one + datetime.timedelta(days) if one == other else None
    return None


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} may be one of several time zones.")
    return offset


def _numbers(texts: pa.ChunkedArray) -> np.ndarray:
    texts = pc.replace_substring(pc.utf8_lpad(pc.fill_null(texts, ""), 1, "0"), ",", ".")
    return texts.cast(pa.float64()).to_numpy()
