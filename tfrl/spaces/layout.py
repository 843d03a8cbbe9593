"""A nested space as a fixed, named list of array leaves."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import optree
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.spaces.leaf import Leaf, Path
from tfrl.spaces.sets import ItemSet
from tfrl.spaces.structure import Structure

__all__ = ["Layout", "Leaf", "leaves_of", "map_structure"]

_USUAL_NODES = {np.ndarray, dict, tuple, type(None)}


class Layout:
    """The leaves of a space, with Dict keys sorted so that their given order never matters.

    `encode` is as `read_encode` gives it, and `choices` is the number of Discrete actions.
    `precise` names the leaves to hold in float64.

    Attributes:
        parts: The sets, and the leaves outside any set.
        pointer: The set whose items the action chooses among, if there is one.
    """

    def __init__(
        self,
        space: gym.Space[Any],
        role: str,
        encode: Mapping[str, str] | None = None,
        choices: int | None = None,
        precise: Collection[str] = (),
    ) -> None:
        self.space = space
        self.role = role
        structure = Structure(space, role, encode or {}, choices, precise)
        self._tree, self.leaves, self.parts = structure.tree, structure.leaves, structure.parts
        if not self.leaves:
            cause = ", once encode has ignored its keys" if encode else ""
            raise UsageError(f"The {role} space {space} is empty{cause}.")
        self.is_nested = not isinstance(self._tree, Leaf)
        self.names = [leaf.name for leaf in self.leaves]
        self.sets = [part for part in self.parts if isinstance(part, ItemSet)]
        self.pointer = next((part for part in self.sets if part.is_pointer), None)

    def flatten(self, value: Any) -> list[Any]:
        """The leaves of a value of this space, batched or not, and padded or not."""
        if not self.is_nested:
            return [value]
        arrays = []
        for part in self.parts:
            found = self._entry(value, part.path)
            if isinstance(part, Leaf):
                arrays.append(found)
            elif part.needs_padding(found):
                arrays += part.pad(found)
            else:
                arrays += [self._entry(value, leaf.path) for leaf in part.leaves]
        return arrays

    def is_whole(self, value: Any) -> bool:
        """Whether `value` has an entry for each of `parts`."""
        try:
            for part in self.parts:
                self._entry(value, part.path)
        except UsageError:
            return False
        return True

    def unflatten(self, parts: Sequence[Any]) -> Any:
        """Dicts and tuples shaped like the space, holding `parts`. Sets stay padded."""
        return _assemble(self._tree, iter(parts)) if self.is_nested else parts[0]

    def by_name(self, value: Any) -> dict[str, Any]:
        """`flatten`, by the leaves' names."""
        return dict(zip(self.names, self.flatten(value), strict=True))

    def nest(self, values: Sequence[Any]) -> Any:
        """Dicts and tuples of one value for each of `parts`, without a trace of what is ignored."""
        by_path = {part.path: value for part, value in zip(self.parts, values, strict=True)}

        def build(space: Any, tree: Any, path: Path) -> Any:
            if path in by_path:
                return by_path[path]
            keys = tree if isinstance(tree, dict) else range(len(tree))
            built = {key: build(space[key], tree[key], (*path, key)) for key in keys}
            return tuple(built.values()) if isinstance(space, gym.Tuple) else built

        return build(self.space, self._tree, ())

    def only(self, leaves: Sequence[Leaf]) -> Self:
        """A layout that flattens a value into just these leaves, none of which is in a set."""
        other = copy.copy(self)
        other.leaves, other.parts = list(leaves), list(leaves)
        other.names = [leaf.name for leaf in leaves]
        return other

    def zeros(self, *batch: int) -> list[np.ndarray]:
        """One array `[*batch, *leaf.shape]` for each leaf, at zero or the lowest code."""
        return [np.full((*batch, *leaf.shape), leaf.start, leaf.dtype) for leaf in self.leaves]

    def _entry(self, value: Any, path: Path) -> Any:
        try:
            for key in path:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            where = "".join(f"[{key!r}]" for key in path)
            rows = isinstance(value, list) and isinstance(key, str)
            hint = " A batch is one dict of arrays, and not a list of dicts." if rows else ""
            raise UsageError(
                f"The {self.role} has no entry {where}, which its space requires.{hint}"
            ) from None
        return value


def map_structure(function: Callable[..., Any], *structures: Any) -> Any:
    """Applies `function` to matching leaves of nested dicts and tuples; `None` stays `None`."""
    first, *others = structures
    leaves, nesting = optree.tree_flatten(first, _is_foreign_nest)
    results = [
        map_structure(function, *map(_as_plain_nest, group))
        if _is_foreign_nest(group[0])
        else function(*group)
        for group in zip(leaves, *map(nesting.flatten_up_to, others), strict=True)
    ]
    return nesting.unflatten(results)


def leaves_of(structure: Any) -> list[Any]:
    """The leaves of nested dicts and tuples, in the order that `map_structure` visits them."""
    leaves: list[Any] = []
    for leaf in optree.tree_leaves(structure, _is_foreign_nest):
        leaves += leaves_of(_as_plain_nest(leaf)) if _is_foreign_nest(leaf) else [leaf]
    return leaves


def _is_foreign_nest(node: Any) -> bool:
    """Lists count as tuples, and every mapping as a dict, whose keys optree sorts."""
    return type(node) not in _USUAL_NODES and isinstance(node, (list, Mapping))


def _as_plain_nest(node: Any) -> Any:
    return dict(node) if isinstance(node, Mapping) else tuple(node)


def _assemble(tree: Any, parts: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _assemble(part, parts) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_assemble(part, parts) for part in tree)
    return next(parts)
