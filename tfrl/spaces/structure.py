"""Reads a space, with the choices of `encode`, into its leaves and its sets."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces as gym

from tfrl.configs.encode import WHOLE, Encoding, parse_encoding
from tfrl.errors import UsageError, suggest
from tfrl.spaces.leaf import ARRAY_SPACES, Leaf, Path, key_of
from tfrl.spaces.sets import EDGES, ITEMS, LINKS, MASK, ItemSet, edges_space, rows_space

_ACTION_MASK = ("action_mask",)
# Within a set, a choice among more values than this is embedded without being asked.
_MAX_ONE_HOT = 100


class Structure:
    """Walks a space once. `choices` is the number of Discrete actions, if they are that.

    Attributes:
        tree: Dicts and tuples of leaves, as tfrl holds a value. What is ignored is left out, and
            a Tuple that loses a part becomes a dict by the positions of the others.
        leaves: All arrays, with Dict keys sorted.
        parts: The sets, and the leaves outside any set, in the same order.
    """

    def __init__(
        self,
        space: Any,
        role: str,
        encode: Mapping[str, str],
        choices: int | None,
        precise: Collection[str],
    ) -> None:
        self._role, self._choices, self._precise = role, choices, precise
        self._encodings = {key: parse_encoding(key, text) for key, text in encode.items()}
        if "observation" in self._encodings and not isinstance(space, gym.Dict):
            self._encodings[WHOLE] = self._encodings.pop("observation")
        self.leaves: list[Leaf] = []
        self.parts: list[Leaf | ItemSet] = []
        self._check_keys(space, {key_of(path) for path in _paths(space, ())})
        self.tree = self._walk(space, (), None, 0)

    def _check_keys(self, space: Any, known: set[str]) -> None:
        if unknown := self._encodings.keys() - known:
            key, keys = min(unknown), sorted(known - {WHOLE})
            listing = f"Its keys are {', '.join(keys[:20])}."
            if not keys:
                example = _example((), self._encodings[key].kind)
                listing = f"It is one {type(space).__name__}, so write {example}."
            raise UsageError(
                f"encode names {key!r}, which the observation lacks.{suggest(key, keys)} {listing}"
            )

    def _encoding(self, path: Path, inherited: Encoding | None) -> Encoding | None:
        """The choice for `path` itself, or else the one for what holds it."""
        own = self._encodings.get(key_of(path))
        if path[:1] != _ACTION_MASK:
            return own or inherited
        if own:
            raise UsageError("encode cannot name action_mask, which says what actions are allowed.")
        return None

    def _walk(self, space: Any, path: Path, inherited: Encoding | None, item_axes: int) -> Any:
        """The tree of `space`, or `None` if nothing in it is read."""
        encoding = self._encoding(path, inherited)
        kind = encoding.kind if encoding else None
        if encoding and kind in ("set", "pointer"):
            if item_axes:
                raise UsageError(f"encode has {kind} for {key_of(path)}, which is within a set.")
            return self._set(space, path, encoding)
        if isinstance(space, gym.Dict | gym.Tuple):
            return self._children(space, path, encoding, item_axes)
        if kind == "ignore":
            return None
        if not isinstance(space, ARRAY_SPACES):
            self._refuse(space, path, item_axes)
        return self._leaf(space, path, encoding, item_axes)

    def _children(self, space: Any, path: Path, encoding: Encoding | None, item_axes: int) -> Any:
        trees = {
            key: self._walk(part, (*path, key), encoding, item_axes) for key, part in _items(space)
        }
        kept = {key: tree for key, tree in trees.items() if tree is not None}
        if trees and not kept:
            return None
        is_whole_tuple = isinstance(space, gym.Tuple) and len(kept) == len(trees)
        return tuple(kept.values()) if is_whole_tuple else kept

    def _leaf(self, space: Any, path: Path, encoding: Encoding | None, item_axes: int) -> Leaf:
        name = re.sub(r"[^a-z0-9_]", "_", "_".join(map(str, (self._role, *path))).lower())
        if path == _ACTION_MASK and self._role == "observation":
            name = "action_mask"
        while name in (leaf.name for leaf in self.leaves):
            name += "_"
        if item_axes and not encoding and np.max(getattr(space, "nvec", 0)) > _MAX_ONE_HOT:
            encoding = Encoding("embed")
        leaf = Leaf(name, path, space, self._role, encoding, item_axes, name in self._precise)
        leaf.check()
        self.leaves.append(leaf)
        if not item_axes:
            self.parts.append(leaf)
        return leaf

    def _set(self, space: Any, path: Path, encoding: Encoding) -> Any:
        first, is_pointer = len(self.leaves), encoding.kind == "pointer"
        subject = f"encode has {encoding.kind} for {key_of(path) or 'the observation'}"
        if is_pointer and self._choices is None:
            raise UsageError(f"{subject}, which needs a Discrete action space. Use set.")
        tree: Any
        if isinstance(space, gym.Sequence | gym.Graph):
            limit = encoding.size or (self._choices if is_pointer else None)
            if limit is None:
                raise UsageError(
                    f"{subject}, a {type(space).__name__}, which needs a limit on its items: "
                    "write set:32 for at most 32."
                )
            tree = self._padded(space, path, limit)
            known = {key: tree.get(key) for key in (MASK, LINKS, EDGES)}
        else:
            if isinstance(space, gym.Dict | gym.Tuple):
                tree = self._children(space, path, None, 1)
            elif isinstance(space, ARRAY_SPACES):
                tree = self._leaf(space, path, None, 1)
            else:
                self._refuse(space, path, 0)
            limit = _common_rows(self.leaves[first:], encoding.size, subject)
            known = {MASK: tree.get(MASK) if isinstance(tree, dict) else None}
            if known[MASK] is not None and getattr(known[MASK], "shape", None) != (limit,):
                raise UsageError(f"{subject}, so its key mask must have the shape ({limit},).")
        found = ItemSet(path, space, limit, is_pointer, self.leaves[first:], **known)
        if not found.columns:
            raise UsageError(f"{subject}, but none of its items' features is left.")
        if is_pointer and limit > (self._choices or 0):
            raise UsageError(
                f"{subject}, with up to {limit} items, but there are {self._choices} actions."
            )
        if is_pointer and any(getattr(part, "is_pointer", False) for part in self.parts):
            raise UsageError(f"{subject}, but an action can point into only one set.")
        self.parts.append(found)
        return tree

    def _padded(self, space: Any, path: Path, limit: int) -> dict[str, Any]:
        """The tree of a `Sequence` or a `Graph`, whose keys are added in sorted order."""
        tree, is_graph = {}, isinstance(space, gym.Graph)
        item = space.node_space if is_graph else space.feature_space
        if getattr(space, "stack", False) and {ITEMS, MASK} <= {key for key, _ in _items(item)}:
            raise UsageError(f"The items of {key_of(path)} need other keys than items and mask.")
        if is_graph:
            links, edges = (self._edge_encoding((*path, key)) for key in (LINKS, EDGES))
            features = edges_space(space.edge_space, limit)
            if "ignore" not in (links, edges) and features is not None:
                if not isinstance(features, gym.Box):
                    raise UsageError(
                        f"A Graph's edges must be a Box, Discrete or MultiBinary, got {features}. "
                        f"To do without their features, encode {key_of((*path, EDGES))} as ignore."
                    )
                is_raw = edges == "raw" or not isinstance(space.edge_space, gym.Box)
                encoding = Encoding("raw") if is_raw else None
                tree[EDGES] = self._leaf(features, (*path, EDGES), encoding, 2)
        tree[ITEMS] = self._walk(rows_space(item, limit), (*path, ITEMS), None, 1)
        if is_graph and links != "ignore":
            counts = gym.Box(0, np.inf, (limit, limit))
            tree[LINKS] = self._leaf(counts, (*path, LINKS), Encoding("raw"), 2)
        tree[MASK] = self._leaf(gym.MultiBinary(limit), (*path, MASK), None, 1)
        return tree

    def _edge_encoding(self, path: Path) -> str | None:
        encoding = self._encoding(path, None)
        if encoding and encoding.kind not in ("raw", "ignore"):
            raise UsageError(f"encode for {key_of(path)} must be raw or ignore.")
        return encoding.kind if encoding else None

    def _refuse(self, space: Any, path: Path, item_axes: int) -> NoReturn:
        start = f"The {self._role} space holds a {type(space).__name__} space"
        arrays = "a Box, Discrete, MultiDiscrete or MultiBinary"
        if self._role == "action":
            raise UsageError(
                f"{start}, which is not a fixed-size array. Wrap the environment in "
                f"gymnasium.wrappers.TransformAction to get {arrays}."
            )
        start += f" under {key_of(path)!r}" if path else ""
        if isinstance(space, gym.Sequence | gym.Graph) and not item_axes:
            raise UsageError(
                f"{start}, whose size varies. State a limit on its items, as in "
                f"{_example(path, 'set:32')}. If a Discrete action chooses among them, write "
                "pointer in place of set:32. Or make an array of it with "
                "gymnasium.wrappers.TransformObservation."
            )
        is_flattened = isinstance(space, gym.Text | gym.OneOf)
        wrapper = "FlattenObservation" if is_flattened else "TransformObservation"
        remedy = f"Leave it out with {_example(path, 'ignore')}, or wrap" if path else "Wrap"
        raise UsageError(
            f"{start}, which is not a fixed-size array. {remedy} the environment in "
            f"gymnasium.wrappers.{wrapper} to get {arrays}."
        )


def _items(space: Any) -> list[tuple[Any, Any]]:
    if isinstance(space, gym.Dict):
        return [(key, space[key]) for key in sorted(space.spaces)]
    return list(enumerate(space.spaces)) if isinstance(space, gym.Tuple) else []


def _paths(space: Any, path: Path) -> Iterator[Path]:
    """Everything that `encode` can name."""
    yield path
    for key, part in _items(space):
        yield from _paths(part, (*path, key))
    if isinstance(space, gym.Sequence):
        yield from _paths(space.feature_space, (*path, ITEMS))
    elif isinstance(space, gym.Graph):
        yield from ((*path, EDGES), (*path, LINKS), *_paths(space.node_space, (*path, ITEMS)))


def _common_rows(leaves: list[Leaf], stated: int | None, subject: str) -> int:
    counts = {leaf.shape[:1] for leaf in leaves} | ({(stated,)} if stated else set())
    if len(counts) != 1 or counts == {()}:
        shapes = " and ".join(str(leaf.shape) for leaf in leaves) or "none"
        rows = f"{stated} rows" if stated else "a row for each item"
        raise UsageError(f"{subject}, which needs arrays with {rows}. Its shapes are {shapes}.")
    return counts.pop()[0]


def _example(path: Path, choice: str) -> str:
    """The choice as it is written in Python and as a flag."""
    if not path:
        return f"encode={choice!r}"
    return f"encode={{{key_of(path)!r}: {choice!r}}} (--encode={key_of(path)}={choice})"
