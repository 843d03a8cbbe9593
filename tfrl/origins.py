"""Which run a learner came from. The run's description is kept here, so no learner carries it."""

import weakref
from collections import ChainMap
from typing import Any

_ORIGINS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def origin_of(learner: Any) -> dict[str, Any]:
    """The description of the run that trained or loaded `learner`; empty if none did."""
    try:
        return _ORIGINS.get(learner, {})  # type: ignore[no-any-return]
    except TypeError:  # A name or a table of choices stands in for a policy.
        return {}


def set_origin(learner: Any, description: dict[str, Any]) -> None:
    _ORIGINS[learner] = description
    # A team's agents and a language model are exported without their learner.
    for member, own in getattr(learner, "members", list)():
        _ORIGINS[member] = ChainMap(own, description)
