"""The context of a Vowpal Wabbit event as named features, for logs and requests. No pyarrow."""

from collections.abc import Mapping
from typing import Any

from tfrl.logs.limits import check_nesting, check_size

LAYOUT = "dsjson"


def candidates(event: Mapping[str, Any], context: Mapping[str, Any]) -> list[Any]:
    """The features of each entry of `_multi`, or else the numbers of the actions in `a`."""
    if "_multi" not in context:
        return sorted(event.get("a", ()))
    return [
        features(candidate) or {"name": str(candidate.get("_tag", position + 1))}
        for position, candidate in enumerate(context["_multi"])
    ]


def features(namespace: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Features by their dotted names. A key that starts with "_" is none, except for `_text`."""
    check_nesting("A context", len(path))
    found: dict[str, Any] = {}
    for key, value in namespace.items():
        name = ".".join([*path, key])
        if key == "_text":
            found |= {f"{name}.{word}": 1 for word in value.split()}
        elif value is None or (key.startswith("_") and not key.startswith("_text.")):
            continue
        elif isinstance(value, dict | list):
            check_size(f"The context's {name[:60]!r}", features=len(value))
            for position, item in enumerate(value if isinstance(value, list) else [value]):
                named = {item: 1} if isinstance(item, str) else {str(position): item}
                found |= features(item if isinstance(item, dict) else named, (*path, key))
        else:
            found[name] = 1 if value == "" else int(value) if isinstance(value, bool) else value
    return found
