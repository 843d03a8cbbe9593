"""Finds the separator and the header of a CSV file. Every reader of such files asks here."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

SAMPLE_LINES = 60
_LABEL = re.compile(r"[^\W\d][\w .\-/()]*")


class Header(NamedTuple):
    """The separator, the header's line (from 0), and the cells of every line that was sampled."""

    separator: str
    line: int
    sample: list[list[str]]


def find_header(lines: Sequence[str], rank: Callable[[list[str]], int]) -> Header | None:
    """The line and separator whose cells look most like the header, below any title.

    `rank` says how sure the caller is of a row of names. Among equals, a row that is as wide as
    the data wins, and then the one with most names.
    """
    found = []
    for separator in ",;\t| ":
        rows = [_cells(line, separator) for line in lines]
        widths = collections.Counter(len(cells) for cells in rows if any(cells))
        for line, cells in enumerate(rows):
            labels = sum(bool(_LABEL.fullmatch(cell)) for cell in cells)
            if labels and len(cells) > 1 and (separator != " " or widths[len(cells)] > 1):
                is_usual = separator != " " and widths[len(cells)] == max(widths.values())
                found.append(((rank(cells), is_usual, labels), Header(separator, line, rows)))
    return max(found, key=lambda candidate: candidate[0])[1] if found else None


def _cells(line: str, separator: str) -> list[str]:
    """Splits a line. The `csv` module would refuse cells of more than 128 KB."""
    line = line.removeprefix("# ") if separator == " " else line  # As numpy.savetxt writes.
    cell = rf'[{separator}](?:"((?:[^"]|"")*+)"?)?([^{separator}]*)'
    cells = re.findall(cell, separator + line.rstrip("\r\n"))
    return [(quoted.replace('""', '"') + rest).strip() for quoted, rest in cells]
