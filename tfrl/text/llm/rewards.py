"""Calls the user's rewards as TRL does, checks their answers, and adds them up."""

import asyncio
import copy
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError, import_user_code
from tfrl.text.llm.prompts import Row, shown

Columns = dict[str, list[Any]]


class Scores(NamedTuple):
    """The weighted `total` `[completions]`, and each reward's part, NaN where it gave `None`."""

    total: np.ndarray
    parts: dict[str, np.ndarray]


class Rewards:
    """Functions `reward(prompts, completions, **columns)`, which give a number per completion.

    Args:
        given: A function or its `module:name`, a list of them, or names with commas between.
        weights: One for each, or none at all for ones.
    """

    def __init__(self, given: Any, weights: Sequence[float] = ()) -> None:
        several = given.split(",") if isinstance(given, str) else given
        self._functions: dict[str, Callable[..., Any]] = {}
        for item in several if isinstance(several, list | tuple) else [several]:
            function = import_user_code(item.strip(), "reward") if isinstance(item, str) else item
            if not callable(function) or inspect.isclass(function):
                raise UsageError(f"A reward is a function of (prompts, completions), got {item!r}.")
            name = _name(function)
            name += f"_{len(self._functions) + 1}" if name in self._functions else ""
            self._functions[name] = function
        self._weights = np.array(weights or [1.0] * len(self._functions))

    def __call__(self, rows: Sequence[Row], texts: list[str], ids: list[list[int]]) -> Scores:
        """Scores one completion for each of `rows`. The answer to a chat is a message too."""
        is_chat = not isinstance(rows[0]["prompt"], str)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        answers = [[{"role": "assistant", "content": text}] if is_chat else text for text in texts]
        columns = {"prompts": columns.pop("prompt"), "completions": answers, **columns}
        columns["completion_ids"] = ids
        parts = {name: _score(name, call, columns) for name, call in self._functions.items()}
        table = np.array(list(parts.values()))
        if (unscored := np.isnan(table).all(0)).any():
            raise _refusal("Every reward gave None", columns, int(unscored.argmax()))
        return Scores(self._weights @ np.nan_to_num(table), parts)


def _score(name: str, function: Callable[..., Any], columns: Columns) -> np.ndarray:
    count = len(columns["prompts"])
    try:
        answer = _call(function, columns)
    except Exception as error:
        what = f"The reward {name} raised {type(error).__name__}: {error}"
        raise _refusal(what, columns, _first_to_raise(function, columns, error)) from error
    values = answer.tolist() if hasattr(answer, "tolist") else answer
    if not isinstance(values, list | tuple) or len(values) != count:
        got = f"{len(values)} values" if isinstance(values, list | tuple) else f"{answer!r:.60}"
        what = f"The reward {name} must return one number for each of {count} completions"
        raise _refusal(f"{what}, and returned {got}", columns, 0)
    for index, value in enumerate(values):
        if value is not None and not _is_finite(value):
            what = f"The reward {name} returned {value!r:.60} in place of a finite number"
            raise _refusal(what, columns, index)
    return np.array([math.nan if value is None else float(value) for value in values])


def _call(function: Callable[..., Any], columns: Columns) -> Any:
    """Passes what `function` takes: by name, or else prompts and completions by position."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    named = {
        name: list(values)
        for name, values in columns.items()
        if name in parameters or (takes_all and name != "completion_ids")
    }
    if "prompts" in named:  # A reward may append its answer to the messages.
        named["prompts"] = [copy.deepcopy(prompt) for prompt in named["prompts"]]
    first = [p for p in parameters.values() if p.kind is not p.VAR_KEYWORD][:2]
    is_by_name = all(p.name in named or p.default is not p.empty for p in first)
    if is_by_name or first[0].name in ("completions", "completion_ids"):
        answer = function(**named)
    else:
        pair = (named.pop(name, list(columns[name])) for name in ("prompts", "completions"))
        answer = function(*pair, **named)
    if inspect.iscoroutine(answer):
        with ThreadPoolExecutor(1) as thread:  # In a notebook, this thread has a running loop.
            answer = thread.submit(asyncio.run, answer).result()
    answer = answer.detach().cpu() if hasattr(answer, "detach") else answer
    answer = answer.numpy() if hasattr(answer, "numpy") else answer
    return list(answer) if isinstance(answer, Iterator) else answer


def _first_to_raise(function: Callable[..., Any], columns: Columns, error: Exception) -> int:
    """The completion that raises such an `error` by itself, or else the batch's first."""
    for index in range(len(columns["prompts"])):
        try:
            _call(function, {name: values[index : index + 1] for name, values in columns.items()})
        except Exception as again:
            if type(again) is type(error):
                return index
    return 0


def _refusal(what: str, columns: Columns, index: int) -> UsageError:
    prompt, completion = (shown(columns[name][index]) for name in ("prompts", "completions"))
    return UsageError(f"{what}\n  prompt: {prompt}\n  completion: {completion}")


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError, OverflowError):
        return False


def _name(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _name(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
