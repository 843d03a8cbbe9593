"""`call`, `get_attr` and `set_attr` on environments, wherever they are stepped."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrl.envs.state import edits, pickles
from tfrl.envs.state.contents import changes_undone
from tfrl.envs.state.parts import find_parts, layers_of, read_fields, write_part
from tfrl.errors import EnvError, TfrlError, UsageError, suggest

_TFRLS_OWN_CALLS = ("reset", "step", "close")


class Query(NamedTuple):
    """One thing for one environment to do: "call", "get", "set", or "write" to a part's field.

    "probe" calls the function `name` with the environment and `value`, and undoes what it changes.
    """

    verb: str
    name: Any
    value: Any = None


class EnvAccess:
    """As on Gymnasium's vector environments. What was set is remembered, to be set again."""

    num_envs: int
    _changes: Sequence[dict[Any, Query]] = ()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each environment or of its wrappers, and returns the results."""
        if name in _TFRLS_OWN_CALLS:
            raise UsageError(f"Calling {name} would cut episodes without tfrl knowing.")
        answers = self._ask_each([Query("call", name, (args, kwargs))] * self.num_envs)
        for index, (_, writes) in enumerate(answers):
            for write in writes:
                self._remember(index, Query(*write))
        return tuple(result for result, _ in answers)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each environment's value of an attribute."""
        return tuple(self._ask_each([Query("get", name)] * self.num_envs))

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute of each environment. A list or a tuple has one value for each."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise UsageError(
                f"A list or tuple needs a value for each of the {self.num_envs} environments, got "
                f"{len(values)}. To give all the same one, pass [value] * env.num_envs."
            )
        queries = [Query("set", name, value) for value in values]
        self._ask_each(queries)
        for index, query in enumerate(queries):
            self._remember(index, query)

    def changes_of(self, index: int) -> list[Query]:
        """What would make a new environment number `index` as this one was set."""
        return list(self._changes[index].values()) if self._changes else []

    def changes_state(self) -> dict[str, Any]:
        """What was set, in the form that a checkpoint holds."""
        state = {}
        for index in range(len(self._changes)):
            storable = [tuple(one) for one in self.changes_of(index) if _is_storable(one.value)]
            state[str(index)] = pickles.dumps(storable, {})
        return state

    def load_changes(self, state: Mapping[str, Any]) -> None:
        """Sets it all again. If there are more environments now, the stored ones repeat."""
        if not state:
            return
        self._changes = ()
        for index in range(self.num_envs):
            for query in pickles.loads(state[str(index % len(state))], {}):
                self._remember(index, Query(*query))
        self.serve_each([self.changes_of(index) for index in range(self.num_envs)])

    def serve_each(self, queries: Sequence[Sequence[Query]]) -> list[list[Any]]:
        """Gives each environment its own queries, and returns what `serve` does."""
        raise UsageError(
            "The environments of this backend have no attributes to reach. Use a Gymnasium "
            "environment, with env_backend=sync or async."
        )

    def _ask_each(self, queries: Sequence[Query]) -> list[Any]:
        return [answer for (answer,) in self.serve_each([[query] for query in queries])]

    def _remember(self, index: int, query: Query) -> None:
        self._changes = self._changes or [{} for _ in range(self.num_envs)]
        is_new = self._changes[index].pop(query.name, None) is None
        if _is_storable(query.value):
            query = query._replace(value=copy.deepcopy(query.value))
        elif is_new and not index:
            logging.getLogger("tfrl").warning(
                "A checkpoint cannot hold the value of %s, so set it again after a resume.",
                query.name,
            )
        self._changes[index][query.name] = query


def serve(env: Any, queries: Sequence[Query]) -> list[Any]:
    """One environment's answers. That to a call is its result, and writes with the same effect."""
    return [_answer(env, query) for query in queries]


def serve_in_worker(envs: EnvAccess, queries: Sequence[Sequence[Query]]) -> Any:
    """The answers as a pickle without code, or the error to raise. The worker lives on."""
    try:
        return pickles.dumps(envs.serve_each(queries), {})
    except TfrlError as error:
        return error
    except Exception as error:
        return EnvError(f"An environment failed in its worker. {type(error).__name__}: {error}")


def answers_of_workers(replies: Sequence[Any]) -> list[list[Any]]:
    for reply in replies:
        if isinstance(reply, TfrlError):
            raise reply
    return [answers for reply in replies for answers in pickles.loads(reply, {})]


def _answer(env: Any, query: Query) -> Any:
    if query.verb == "write":
        path, field = query.name
        if (part := find_parts(env).get(path)) is not None:
            write_part(part, {field: copy.deepcopy(query.value)})
        return None
    if query.verb == "probe":
        with changes_undone(env):
            return query.name(env, query.value)
    layers = layers_of(env)
    # PettingZoo's wrappers show the attributes of what they wrap, but would keep one that is set.
    owners = [layer for layer in layers if hasattr(layer, query.name)]
    owner = next(
        (layer for layer in owners if query.name in dir(layer)), owners[0] if owners else None
    )
    if owner is None:
        known = [name for layer in layers for name in dir(layer)]
        raise UsageError(
            f"The environment has no attribute {query.name!r}.{suggest(query.name, known)}"
        )
    if query.verb == "set":
        return setattr(owner, query.name, query.value)
    attribute = getattr(owner, query.name)
    if query.verb == "get":
        return attribute
    if not callable(attribute):
        return attribute, []
    parts = find_parts(env)
    before = edits.field_fingerprints(parts)
    result = attribute(*query.value[0], **query.value[1])
    changed = [
        key for key, new in edits.field_fingerprints(parts).items() if before.get(key) != new
    ]
    return result, [("write", key, read_fields(parts[key[0]])[key[1]]) for key in changed]


def _is_storable(value: Any) -> bool:
    try:
        return pickles.loads(pickles.dumps(value, {}), {}) is not pickles.Missing
    except Exception:
        return False
