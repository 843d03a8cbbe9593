"""Calls the user's rewards as TRL does, checks their answers, and adds them up."""

import asyncio
import copy
import functools
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError, import_user_code
from tfrl.text.llm.prompts import Row, shown

Columns = dict[str, list[Any]]


class Scores(NamedTuple):
    """The weighted `total` `[completions]`, and each reward's part.

    A part is NaN where its reward gave `None`, and the total where all did.
    """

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
        # Async rewards wait side by side.
        pending = {name: _start(call, columns) for name, call in self._functions.items()}
        parts = {x: _score(x, call, pending[x], columns) for x, call in self._functions.items()}
        table = np.array(list(parts.values()))
        total = self._weights @ np.nan_to_num(table)
        return Scores(np.where(np.isnan(table).all(0), np.nan, total), parts)


def _score(
    name: str, function: Callable[..., Any], pending: Future[Any], columns: Columns
) -> np.ndarray:
    count = len(columns["prompts"])
    try:
        answer = _plain(pending.result())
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


def _start(function: Callable[..., Any], columns: Columns) -> Future[Any]:
    done: Future[Any] = Future()
    try:
        answer = _call(function, columns)
        if inspect.iscoroutine(answer):
            return asyncio.run_coroutine_threadsafe(answer, _event_loop())
        done.set_result(answer)
    except Exception as error:
        done.set_exception(error)
    return done


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, because a reward's semaphores and clients belong to their first loop.

    It has its own thread, since in a notebook the main thread already runs a loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _call(function: Callable[..., Any], columns: Columns) -> Any:
    """Passes what `function` takes: by name, or else prompts and completions by position."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    # A reward may append its answer to the messages.
    columns = columns | {"prompts": [copy.deepcopy(prompt) for prompt in columns["prompts"]]}
    named = {name: list(x) for name, x in columns.items() if takes_all or name in parameters}
    first = [p for p in parameters.values() if p.kind is not p.VAR_KEYWORD][:2]
    is_by_name = all(p.name in named or p.default is not p.empty for p in first)
    if is_by_name or first[0].name in ("completions", "completion_ids"):
        return function(**named)
    pair = (named.pop(name, list(columns[name])) for name in ("prompts", "completions"))
    return function(*pair, **named)


def _plain(answer: Any) -> Any:
    """A tensor of PyTorch or TensorFlow as an array, and an iterator as a list."""
    answer = answer.detach().cpu() if hasattr(answer, "detach") else answer
    answer = answer.numpy() if hasattr(answer, "numpy") else answer
    return list(answer) if isinstance(answer, Iterator) else answer


def _first_to_raise(function: Callable[..., Any], columns: Columns, error: Exception) -> int:
    """The completion that raises such an `error` by itself, or else the batch's first."""
    for index in range(len(columns["prompts"])):
        alone = {name: values[index : index + 1] for name, values in columns.items()}
        try:
            _plain(_start(function, alone).result())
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
