"""Matches a log's columns to the keys of a Dict space, which tfrl holds in sorted order."""

import itertools
import re
from collections.abc import Iterable, Sequence

from tfrl.errors import UsageError
from tfrl.logs.columns import KEY_PREFIX, matches, natural_key
from tfrl.logs.log import Log, listed
from tfrl.spaces.leaf import Leaf, key_of

_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def key_order(
    log: Log, names: Sequence[str], leaves: Sequence[Leaf], recorded: Sequence[Leaf] = ()
) -> list[int]:
    """Which of the log's columns, called `names`, fills each element of `leaves`.

    A leaf takes the columns that `columns` gives its key, or else those that bear the key, if they
    are as many as its elements. The rest go to the one leaf that is left, or to several in order
    if they are the elements of a list. A plain list takes its names from the `recorded` leaves of
    the log's header.
    """
    keyed = [leaf for leaf in leaves if any(isinstance(key, str) for key in leaf.path)]
    own = _element_names(leaves) if keyed and len(leaves) > 1 else []
    if own and are_positions(names) and len(recorded) > 1:
        names = _element_names(recorded) if _size(recorded) == len(names) else names
    is_plain = len(own) != len(names) or own == list(names) or are_positions(names)
    if is_plain:
        return list(range(len(names)))

    free, claimed = dict(enumerate(names)), {}
    for leaf in keyed:
        patterns = log.reading.get("columns", {}).get(KEY_PREFIX + key_of(leaf.path), ())
        found = ({i: n for i, n in free.items() if matches(n, [p, f"{p}.*"])} for p in patterns)
        if len(given := [index for part in found for index in _by_index(part)]) == leaf.size:
            claimed[leaf.path] = given
            free = {index: name for index, name in free.items() if index not in given}
    # `speed` itself goes before `wind_speed`, which may be another key's.
    for exactly in (True, False):
        waiting = [leaf for leaf in keyed if leaf.path not in claimed]
        owners = {index: _owner(name, waiting, exactly) for index, name in free.items()}
        for leaf in waiting:
            columns = {index: names[index] for index, owner in owners.items() if owner is leaf}
            if len(columns) == leaf.size:
                claimed[leaf.path] = _by_index(columns)
                free = {index: name for index, name in free.items() if index not in columns}
    unnamed = [key_of(leaf.path) for leaf in keyed if leaf.path not in claimed]
    if len(unnamed) > 1 and not _are_numbered(free.values()):
        raise UsageError(
            f"In {log.source}, the columns {listed([*free.values()])} could fill the keys "
            f"{listed(unnamed)} in any order. Name them after the keys, or add "
            f"{KEY_PREFIX}{unnamed[0]}=NAME and so on to columns."
        )
    rest = iter(free)
    parts = (claimed.get(leaf.path) or list(itertools.islice(rest, leaf.size)) for leaf in leaves)
    return [index for part in parts for index in part]


def are_positions(names: Sequence[str]) -> bool:
    """Whether columns are the elements of one list, and so have no names of their own."""
    return all(name == str(index) for index, name in enumerate(names))


def _size(leaves: Sequence[Leaf]) -> int:
    return sum(leaf.size for leaf in leaves)


def _element_names(leaves: Sequence[Leaf]) -> list[str]:
    return [f"{key_of(leaf.path)}.{index}" for leaf in leaves for index in range(leaf.size)]


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _owner(name: str, leaves: Sequence[Leaf], exactly: bool) -> Leaf | None:
    """The leaf with the longest key in `name`. `exactly` allows nothing else but indices."""
    words = _words(name)
    spans = {
        "".join(words[start:end])
        for start, end in itertools.combinations(range(len(words) + 1), 2)
        if not exactly or (start == 0 and all(map(str.isdecimal, words[end:])))
    }
    keys = {"".join(_words(key_of(leaf.path))): leaf for leaf in leaves}
    # The number in `obs_1` is an index, and no key.
    found = [key for key in keys if key in spans and (exactly or not key.isdecimal())]
    return keys[max(found, key=len)] if found else None


def _are_numbered(names: Iterable[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in names}) <= 1


def _by_index(columns: dict[int, str]) -> list[int]:
    """Sorts columns whose names differ only in numbers, and leaves any others as they are."""
    if not _are_numbered(columns.values()):
        return list(columns)
    return sorted(columns, key=lambda index: natural_key(columns[index]))
