"""Reads prompts, with any further columns, from a file or from memory. No TensorFlow."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.text.tsv import read_lines

# Text, or chat messages that each have a role and a content.
Prompt = str | list[dict[str, Any]]
# A prompt under "prompt", and its further columns.
Row = dict[str, Any]
_PROMPT_COLUMNS = ("prompt", "messages")
_RESERVED_COLUMNS = ("prompts", "completions", "completion_ids")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_OTHER_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".arrow", ".gz", ".zip")


def read_prompts(source: Any, encoding: str | None = None) -> list[Row]:
    """The rows of a text file, JSON Lines, a table, or a list of prompts or of rows.

    Each row has every column, with `None` where it had no value.
    """
    is_file = isinstance(source, str | os.PathLike)
    items = _in_file(Path(source), encoding) if is_file else _in_memory(source)
    rows: list[Row] = []
    for place, item in items:
        rows.append(_row(item, place))
        if type(rows[-1]["prompt"]) is not type(rows[0]["prompt"]):
            raise UsageError(f"{place}: plain prompts and chat messages are mixed. Use one kind.")
    if not rows:
        raise UsageError(f"{source if is_file else 'The list'} holds no prompt.")
    blank = dict.fromkeys(name for row in rows for name in row)
    return [blank | row for row in rows]


def checked_prompt(prompt: Any, place: str) -> Prompt:
    """`prompt` as plain text or a list of messages. Messages say that it is at `place`."""
    if isinstance(prompt, str) and prompt.strip():
        return str(prompt)
    messages = list(prompt) if isinstance(prompt, list | tuple | np.ndarray) else []
    if not messages or not all(map(_is_message, messages)):
        raise UsageError(
            f'{place}: a prompt is some text, or a list of messages like {{"role": "user", '
            f'"content": "Hello"}}. Got {prompt!r:.80}.'
        )
    if messages[-1]["role"] == "assistant":
        raise UsageError(f"{place}: the last message is the assistant's. Leave that answer out.")
    return [dict(message) for message in messages]


def hold_out(rows: Sequence[Row], share: float, limit: int) -> tuple[list[Row], list[Row]]:
    """Training and validation rows, by a hash: equal prompts stay together, in any order."""
    keys = [digest(row["prompt"]) for row in rows]
    distinct = sorted(set(keys))
    held = set(distinct[: min(int(share * len(distinct)), limit)])
    training = [row for row, key in zip(rows, keys, strict=True) if key not in held]
    return training, [row for row, key in zip(rows, keys, strict=True) if key in held][:limit]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def shown(prompt: Any) -> str:
    """A prompt or a completion for a message. Of a chat, the last turn."""
    text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    return repr(text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}")


def _in_file(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_SUFFIXES:
        raise UsageError(
            f"{path}: prompts are read from text, one on each line, or from JSON Lines. Save it "
            "as one of those, or hand the table to tfrl.sequence.finetune."
        )
    lines = [line.strip() for line in read_lines(path, encoding)]
    filled = [(f"{path}, line {number}", line) for number, line in enumerate(lines, 1) if line]
    if not filled or not (suffix in _JSON_SUFFIXES or filled[0][1].startswith('{"')):
        return iter(filled)
    try:
        whole = json.loads("\n".join(lines))
    except (ValueError, RecursionError):
        return ((place, _parsed(line, place)) for place, line in filled)
    is_one = not isinstance(whole, list) or all(map(_is_message, whole))
    items = [whole] if whole and is_one else whole or []
    return ((f"{path}, entry {number}", item) for number, item in enumerate(items, 1))


def _parsed(line: str, place: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{place} is not JSON ({getattr(error, 'msg', 'too deep')}): {line[:60]!r}. Each line "
            'must be like {"prompt": "Hello"}.'
        ) from None


def _in_memory(source: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        source = source.to_dict("records")
    elif isinstance(source, Mapping):
        sizes = {len(x) if hasattr(x, "__len__") else None for x in source.values()}
        if len(sizes) > 1 or None in sizes or any(isinstance(x, str) for x in source.values()):
            raise UsageError(
                "A mapping of prompts must hold one list for each column, all as long."
            )
        source = [dict(zip(source, x, strict=True)) for x in zip(*source.values(), strict=True)]
    if not isinstance(source, Iterable) or isinstance(source, set):
        raise UsageError(f"prompts must be a list, a table or a file, got {source!r:.60}.")
    return ((f"Prompt {index}", item) for index, item in enumerate(source))


def _row(item: Any, place: str) -> Row:
    row = {str(k): v for k, v in item.items()} if isinstance(item, Mapping) else {"prompt": item}
    named = [name for wanted in _PROMPT_COLUMNS for name in row if name.strip().lower() == wanted]
    if not named:
        raise UsageError(f'{place} has no "prompt", only: {", ".join(row)}. Rename that column.')
    if taken := [name for name in _RESERVED_COLUMNS if name in row]:
        raise UsageError(f"{place}: a reward gets its own {taken[0]}. Rename that column.")
    prompt = checked_prompt(row.pop(named[0]), place)
    return {"prompt": prompt, **row}


def _is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and all(
        isinstance(item.get(key), str) for key in ("role", "content")
    )
