"""Matches a log's columns to the keys of a Dict space, which tfrl holds in sorted order."""

import dataclasses
import re
from collections.abc import Sequence

from tfrl.logs.log import Log
from tfrl.logs.schema import Schema, plain_name
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import logged_leaves
from tfrl.spaces.leaf import Leaf, key_of

# What follows a key in the name of one of its elements: `.0.1`, `_2` or `[2]`.
_INDICES = re.compile(r"[\d.\[\]]*")


def schema_for(log: Log, spaces: Spaces) -> Schema:
    """The log's schema, with its features in the order of the observation's leaves."""
    features = log.schema.features
    leaves = logged_leaves(spaces, len(features))
    order = key_order(log, [feature.name for feature in features], leaves)
    return dataclasses.replace(log.schema, features=tuple(features[index] for index in order))


def key_order(log: Log, names: Sequence[str], leaves: Sequence[Leaf]) -> list[int]:
    """Which of the log's columns, called `names`, fills each element of `leaves`.

    A leaf takes the columns that bear its key, if they are as many as its elements. The other
    columns fill the other leaves in order, as all of them did in tfrl 0.1.
    """
    keyed = [leaf for leaf in leaves if any(isinstance(key, str) for key in leaf.path)]
    fits = len(names) == sum(leaf.size for leaf in leaves)
    if not keyed or not fits or log.reading.get("reader_version") == 1:
        return list(range(len(names)))
    # The longest first, so that `desired_goal` is not taken for `goal`.
    keys = sorted((plain_name(key_of(leaf.path)) for leaf in keyed), key=len, reverse=True)
    owners = [next((key for key in keys if _bears(name, key)), None) for name in names]
    claimed = {}
    for leaf in keyed:
        key = plain_name(key_of(leaf.path))
        own = [index for index, owner in enumerate(owners) if owner == key]
        if len(own) == leaf.size and keys.count(key) == 1:
            claimed[leaf.path] = own
    rest = iter(sorted(set(range(len(names))).difference(*claimed.values())))
    parts = (claimed.get(leaf.path) or [next(rest) for _ in range(leaf.size)] for leaf in leaves)
    return [index for part in parts for index in part]


def _bears(name: str, key: str) -> bool:
    """Whether `name` is `key`, perhaps after a prefix such as `obs.` and before indices."""
    starts = [0, *(match.end() for match in re.finditer(r"[._\s]", name))]
    tails = (plain_name(name[start:]) for start in starts)
    return any(tail.startswith(key) and _INDICES.fullmatch(tail, len(key)) for tail in tails)
