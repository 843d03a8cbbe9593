"""The `encode` setting: how each key of an observation reaches the network."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfrl.errors import UsageError, suggest

KINDS = ("embed", "symbols", "raw", "flat", "image", "ignore", "set", "pointer")
# The key that stands for the whole observation.
WHOLE = ""
_SIZED_KINDS = ("embed", "symbols", "set", "pointer")
# Attention's memory grows with the square of a set's limit.
MAX_SIZE = 4096


class Encoding(NamedTuple):
    """One key's choice, written `kind` or `kind:option`.

    Attributes:
        size: The length of an `embed` or `symbols` vector, or the most items in a set.
        axes: An `image`'s axes, such as "CHW".
    """

    kind: str
    size: int | None = None
    axes: str | None = None


def read_encode(value: Any) -> dict[str, str]:
    """Any way to write the setting, as `{"dotted.key": "kind:option"}`.

    It takes mappings, nested or with dotted keys; one choice for the whole observation; and a
    flag's text, which is JSON or `key=kind,key=kind`.
    """
    if value is None or (isinstance(value, str) and value.strip().lower() in ("", "none")):
        return {}
    if isinstance(value, str):
        pairs = _from_text(value.strip())
    elif isinstance(value, Mapping):
        pairs = list(_dotted(value, ()))
    else:
        raise UsageError(f"encode must be a mapping such as {{'item': 'embed'}}, got {value!r}.")
    choices: dict[str, str] = {}
    for key, text in pairs:
        if key in choices:
            raise UsageError(f"encode names {key or 'the whole observation'} twice.")
        kind, size, axes = parse_encoding(key, text)
        choices[key] = f"{kind}:{size or axes}" if size or axes else kind
    return dict(sorted(choices.items()))


def parse_encoding(key: str, text: Any) -> Encoding:
    """Reads `kind:option`. `key` is for the messages."""
    subject = f"encode for {key!r}" if key else "encode"
    kind, _, option = (part.strip() for part in str(text).lower().partition(":"))
    if kind not in KINDS:
        raise UsageError(
            f"{subject} must be one of {', '.join(KINDS)}; got {text!r}.{suggest(kind, KINDS)}"
        )
    if not option:
        return Encoding(kind)
    if kind == "image":
        axes = option.upper()
        if len(set(axes)) != len(axes) or not {"H", "W"} <= set(axes) <= set("HWCK"):
            raise UsageError(
                f"{subject} has the axes {option!r}. Write each axis once, in order: H and W, C "
                "for channels and K for stacked frames, as in image:CHW."
            )
        return Encoding(kind, axes=axes)
    if kind not in _SIZED_KINDS:
        raise UsageError(f"{subject} is {text!r}, but {kind} takes no option.")
    if not (option.isdecimal() and len(option) < 10 and 1 <= int(option) <= MAX_SIZE):
        meaning = "its limit on items" if kind in ("set", "pointer") else "the vector's length"
        raise UsageError(
            f"{subject} is {text!r}. After {kind}: comes {meaning}, from 1 to {MAX_SIZE:,}."
        )
    return Encoding(kind, size=int(option))


def _from_text(text: str) -> list[tuple[str, Any]]:
    if not text.startswith("{"):
        entries = (entry.rpartition("=") for entry in text.split(",") if entry.strip())
        return [(key.strip(), choice) for key, _, choice in entries]
    try:
        return list(_dotted(json.loads(text), ()))
    except json.JSONDecodeError as error:
        raise UsageError(f"encode must be key=kind,key=kind or a JSON object: {error}.") from None


def _dotted(choices: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, choice in choices.items():
        if isinstance(choice, Mapping):
            yield from _dotted(choice, (*path, str(key)))
        else:
            yield ".".join((*path, str(key))), choice
