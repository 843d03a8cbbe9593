"""Reads delimited text as people save it: any separator, a title, blank rows, decimal commas."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tfrl.delimited import SAMPLE_LINES, Header, find_header
from tfrl.errors import UsageError
from tfrl.logs import limits, values
from tfrl.logs.columns import Roles, has_role, is_known_name, is_label, matches
from tfrl.logs.identifiers import may_be_rounded, may_be_versions, zero_padded
from tfrl.logs.schema import MISSING_WORDS
from tfrl.logs.table import Table, is_blank, is_text, to_mask

_BLANKS = " \t\xa0\ufeff"
_TOTAL = r"(?i)^\s*((grand |sub ?)?totals?|sum):?\s*$"
_DECIMAL_COMMA = r"^\s*([-+−]?\d*),(\d+(?:[eE][-+]?\d+)?)\s*$"  # noqa: RUF001
_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}%s\d{3}\s*$"


def read_csv(source: str, read: Callable[[], bytes], spec: Roles) -> Table:
    """Reads the text of `read()`. Columns of identifiers stay text, as "007" must."""
    text = read()
    lines = [line[0] for line in itertools.islice(re.finditer(rb".*\n|.+", text), SAMPLE_LINES)]
    header = find_header([line.decode() for line in lines], _known_names)
    if header is None:
        raise UsageError(
            f"{source} has no header in its first {SAMPLE_LINES} rows. A log needs a row of "
            "column names, separated by commas, semicolons, tabs or bars."
        )
    names, sample, separator = _names(header), header.sample, header.separator
    limits.check_size(source, features=len(names) // 2)
    body = memoryview(text)[sum(map(len, lines[: header.line + 1])) :] or b"\n"
    comma = _shows_decimal_comma(pa.array(itertools.chain(*sample[header.line + 1 :]), pa.string()))
    has_quotes = b'"' in text
    records = functools.partial(_records, source, read, header, len(names))

    def locate(index: int) -> str:
        return f"{source}, row {next(itertools.islice(records(), index, None), [index])[0]}"

    def parse(texts: list[str], only: list[str]) -> pa.Table:
        reading = arrow_csv.ReadOptions(column_names=names, block_size=4 << 20)
        parsing = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes)
        parsing.invalid_row_handler = lambda row: "skip" if _is_note(row.text, header) else "error"
        types, point = dict.fromkeys(texts, pa.string()), "," if comma else "."
        converting = arrow_csv.ConvertOptions(column_types=types, decimal_point=point)
        converting.include_columns = only
        return arrow_csv.read_csv(pa.BufferReader(body), reading, parsing, converting)

    labels = [name for name in names if is_label(name, spec)]
    try:
        rows = parse([*labels, *zero_padded(names, sample)], [])
    except pa.ArrowInvalid as error:
        for line, width in (record for record in records() if record[1] != len(names)):
            raise UsageError(
                f"{source}, row {line} has {width} cells, but the header has {len(names)}. Look "
                "for a missing cell, a note, a total, a Markdown fence or an unquoted "
                f"{separator!r}."
            ) from None
        raise UsageError(f"Cannot read {source} as CSV: {str(error)[:200]}") from None
    table = Table(source, rows, locate)
    if has_quotes:
        _refuse_stray_quotes(table, separator)
    exact = [
        name
        for name in names
        if may_be_rounded(rows[name])
        or (has_role(name, "action", spec) and may_be_versions(rows[name]))
    ]
    if exact:
        table = table.changed(dict(zip(exact, parse(exact, exact).columns, strict=True)))
    if any(itertools.chain(*sample[: header.line])):
        table = table.changed({}, f"Skipped the text above the header in row {header.line + 1}.")
    return _with_decimal_points(_without_repeated_headers(table), comma, labels)


def without_total(table: Table, spec: Roles) -> Table:
    """Drops a last row of totals. Asks about others that leave a cell empty as no step does."""
    table = _without_last_total(table, spec)
    for name, cells in zip(table.rows.column_names, table.rows.columns, strict=True):
        if not is_text(cells.type) or matches(name, spec.get("categorical", ())):
            continue
        if not (called := to_mask(pc.match_substring_regex(cells, _TOTAL))).any():
            continue
        # Rows such as an average may follow the last total.
        steps = ~called & (np.arange(len(table)) < np.flatnonzero(called)[-1])
        for empty in map(is_blank, table.rows.columns):
            if steps.any() and empty[called].all() and not empty[steps].any():
                raise _total_or_step(table, int(called.argmax()), name)
    return table


def _total_or_step(table: Table, row: int, name: str) -> UsageError:
    return UsageError(
        f"{table.locate(row)} may be a row of totals, or a step whose {name} is "
        f"{_text(table.rows[name][row])!r}. Remove the row, or keep it by adding "
        f"categorical={name} to columns."
    )


def _without_last_total(table: Table, spec: Roles) -> Table:
    """Drops a last row that is called a total and holds a sum. Asks if only one of these holds."""
    if len(table) < 2:
        return table
    last = {name: _text(table.rows[name][-1]) for name in table.rows.column_names}
    words = {
        name: text
        for name, text in last.items()
        if text[:1].isalpha()
        and text.lower() not in MISSING_WORDS
        and is_text(table.rows[name].type)
        and not matches(name, spec.get("categorical", ()))
        and pc.index(table.rows[name], table.rows[name][-1]).as_py() == len(table) - 1
    }
    called = [name for name, text in words.items() if re.match(_TOTAL, text)]
    if not called and not (words and "" in last.values()):
        return table
    summed = [name for name in last if _ends_in_sum(table, name, terms=0 if called else 3)]
    if called and summed:
        return table.without(np.arange(len(table)) == len(table) - 1, "row of totals")
    if called or summed:
        raise _total_or_step(table, len(table) - 1, (called or [*words])[0])
    return table


def _text(cell: pa.Scalar) -> str:
    return str(cell).strip() if cell.is_valid else ""


def _ends_in_sum(table: Table, name: str, *, terms: int) -> bool:
    """Whether the last number is the sum of those above, at least `terms` of which are not 0."""
    try:
        numbers = values.numbers(table.column(name))
    except UsageError:
        return False
    above = np.nan_to_num(numbers[:-1])
    # A spreadsheet adds exact values, and may save rounded ones.
    is_sum = np.isclose(above.sum(), numbers[-1], rtol=1e-3, atol=0.01)
    return bool(is_sum and np.count_nonzero(above) >= terms and (numbers[-1] or not terms))


def _known_names(cells: list[str]) -> int:
    """A title may hold one known name too."""
    known = sum(map(is_known_name, cells))
    return known if known > 1 else 0


def _names(header: Header) -> list[str]:
    names = header.sample[header.line]
    following = [cells for cells in header.sample[header.line + 1 :] if cells != [""]]
    # Some programs end each row with a separator, but not the header, or the reverse.
    if following and all(len(cells) == len(names) + 1 and not cells[-1] for cells in following):
        names = [*names, ""]
    elif following and not names[-1] and all(len(cells) < len(names) for cells in following):
        names = names[:-1]
    return [name or f"Unnamed: {position}" for position, name in enumerate(names)]


def _is_note(text: str, header: Header) -> bool:
    return not text.replace(header.separator, "").strip() or text.startswith("#")


def _records(
    source: str, read: Callable[[], bytes], header: Header, width: int
) -> Iterator[tuple[int, int]]:
    """The line number and width of each row of data. This is slow, so only messages use it."""
    quoted, line = rf'(?<![^\n{header.separator}])"(?:[^"]|"")*+"', header.line + 2
    body = (read() + b"\n").decode().split("\n", line - 1)[-1]
    for record in (match[0] for match in re.finditer(rf"(?:{quoted}|.)*+\n", body)):
        cells = re.sub(quoted, "quoted", record).split(header.separator)
        if any(cell.startswith('"') for cell in cells):
            raise UsageError(f"{source}, row {line} opens a quote that is never closed.")
        if len(cells) == width or not _is_note(record, header):
            yield line, len(cells)
        line += record.count("\n")


def _refuse_stray_quotes(table: Table, separator: str) -> None:
    """Two stray quotes make one cell of the rows between them. Its lines then fit the columns."""
    kinds = table.rows.schema.types
    numeric = [i for i, k in enumerate(kinds) if pa.types.is_integer(k) or pa.types.is_floating(k)]
    for position, cells in enumerate(table.rows.columns):
        if not is_text(cells.type):
            continue
        rows = np.flatnonzero(to_mask(pc.match_substring(cells, "\n")))
        for row, cell in zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True):
            restored = f"{separator * position}{cell}{separator * (len(kinds) - 1 - position)}"
            lines = [line.split(separator) for line in re.split(r"[\r\n]+", restored)]
            is_array = cell.endswith(("]", ")", "}"))
            if not is_array and all(_fits(line, len(kinds), numeric) for line in lines):
                raise UsageError(
                    f"{table.locate(row)} opens a quote that closes only on a later line, so "
                    f"{len(lines)} rows would become one. Remove the stray quotes."
                )


def _fits(cells: list[str], width: int, numeric: Sequence[int]) -> bool:
    return len(cells) == width and all(
        re.fullmatch(r"[-+\d.,eE]+", text) or text.lower() in MISSING_WORDS
        for text in (cells[position].strip() for position in numeric)
    )


def _without_repeated_headers(table: Table) -> Table:
    """Files that were appended to each other repeat their header."""
    names = [name for name in table.rows.column_names if not name.startswith("Unnamed: ")]
    if not all(is_text(table.rows[name].type) for name in names):
        return table
    repeated = [to_mask(pc.equal(pc.utf8_trim(table.rows[n], _BLANKS), n)) for n in names[:2]]
    return table.without(repeated[0] & repeated[-1], "repeats of the header")


def _shows_decimal_comma(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a cell reads like 0,5. One like 1,234 proves nothing."""
    with_comma = cells.filter(pc.match_substring(cells, ","))
    decimal = with_comma.filter(pc.match_substring_regex(with_comma, _DECIMAL_COMMA))
    return not to_mask(pc.match_substring_regex(decimal, _THOUSANDS % ",")).all()


def _with_decimal_points(table: Table, comma: bool, labels: Sequence[str]) -> Table:
    """Respells decimal commas in the columns that the parser left as text."""
    rows = table.rows
    texts = {n: rows[n] for n in rows.column_names if is_text(rows[n].type) and n not in labels}
    if not comma and not any(map(_shows_decimal_comma, texts.values())):
        return table
    for name, cells in texts.items():
        grouped = to_mask(pc.match_substring_regex(cells, _THOUSANDS % r"\."))
        if not (to_mask(pc.match_substring_regex(cells, r"^\s*[-+]?\d*\.\d+")) & ~grouped).any():
            problem = "is ambiguous in a file with decimal commas; remove thousands separators"
            table.column(name).refuse(grouped, problem)
        texts[name] = pc.replace_substring_regex(cells, _DECIMAL_COMMA, r"\1.\2")
    return table.changed(texts, "Read decimal commas.")
