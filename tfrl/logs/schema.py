"""What a log's features and actions mean. It is stored with a model that learns from the log."""

import dataclasses
import functools
import hashlib
import math
import numbers
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

OTHER_CATEGORY = -1.0
# What a cell of a numeric column may hold instead of a number, in lower case.
MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "\\n")
FLAG_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclasses.dataclass(frozen=True)
class Feature:
    """One column of a feature matrix. A missing value is NaN.

    Attributes:
        name: Its column, or the keys that lead to it, joined by dots.
        categories: If it is categorical, it holds its text's position here, or -1 for other text.
        exact: Whether letter case and Unicode form tell categories apart.
        spellings: Other spellings of the categories that the log held.
        salt: If it has one, `categories` holds their digests in place of their text.
    """

    name: str
    categories: tuple[str, ...] | None = None
    exact: bool = dataclasses.field(default=False, compare=False)
    spellings: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    salt: str = ""

    def code(self, value: Any) -> float:
        """The position of `value` among the categories; -1 if it is none, and NaN if missing."""
        spellings = as_spellings(value)
        if not spellings[0]:
            return math.nan
        if self.salt:
            spellings = [self._digest(text) for text in spellings]
        own, plain = self._positions
        found = [own[text] for text in spellings if text in own]
        return found[0] if found else plain.get(plain_text(spellings[0]), OTHER_CATEGORY)

    def codes(self) -> dict[str, int]:
        """The position of every spelling that the log held."""
        return {text: int(self.code(text)) for text in (*(self.categories or ()), *self.spellings)}

    def hashed(self, salt: str) -> Self:
        """The feature with the same codes for the same text, which can no longer be read off it."""
        names = self.categories or ()
        exact = self.exact or len({*map(plain_text, names)}) < len(names)
        hidden = dataclasses.replace(self, exact=exact, spellings=(), salt=salt)
        return dataclasses.replace(hidden, categories=tuple(map(hidden._digest, names)))

    def _digest(self, text: str) -> str:
        salted = self.salt + (text if self.exact else plain_text(text))
        return hashlib.sha256(salted.encode(errors="replace")).hexdigest()[:16]

    @functools.cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        own = {text: index for index, text in enumerate(self.categories or ())}
        return own, {} if self.exact else {plain_text(text): own[text] for text in own}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """The features of a log's states, and its kind of action.

    Attributes:
        features: The columns of the state matrix.
        action_names: The numbers or names of the distinct actions, where they have any.
        action_features: The columns of the action matrix, where actions have features.
        action_size: The length of a continuous action; `None` for a choice among actions.
        spaces: The spaces of the environment that wrote the log, where the file records them.
    """

    features: tuple[Feature, ...]
    action_names: tuple[int, ...] | tuple[str, ...] | None = None
    action_features: tuple[Feature, ...] | None = None
    action_size: int | None = None
    spaces: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        names, described = values["action_names"], values["action_features"]
        return cls(
            features=_features(values["features"]),
            action_names=None if names is None else tuple(names),
            action_features=None if described is None else _features(described),
            action_size=values["action_size"],
            spaces=values["spaces"],
        )


def plain_name(name: str) -> str:
    """A name without its spelling: "Episode ID", "episodeId" and "episode_id" are the same."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


def plain_text(text: str) -> str:
    """A category or an action's name without its letter case and Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()


def as_spellings(value: Any) -> list[str]:
    """The ways in which a log may spell a single value; empty text if it is missing."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value != value:
        return [""]
    if isinstance(value, bool):
        return [str(value).lower(), str(value), str(value).upper()]
    if isinstance(value, numbers.Real) and value == int(value):  # type: ignore[call-overload]
        return [str(int(value)), f"{int(value)}.0"]  # type: ignore[call-overload]
    if isinstance(value, bytes):
        value = value.decode()
    return [str(value).strip()]


def _features(items: Any) -> tuple[Feature, ...]:
    return tuple(
        Feature(
            item["name"],
            None if item["categories"] is None else tuple(item["categories"]),
            item.get("exact", False),
            tuple(item.get("spellings", ())),
            item.get("salt", ""),
        )
        for item in items
    )
