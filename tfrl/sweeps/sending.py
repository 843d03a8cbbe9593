"""Sends a plan, with the user's own code, to another process."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from tfrl.envs.copies import UnpicklableError, dumps_for_worker, require_copyable
from tfrl.envs.factory import env_factory
from tfrl.envs.state.parts import ENVIRONMENTS
from tfrl.errors import UsageError
from tfrl.runs.plan import Plan
from tfrl.runs.startup import load_tensorflow
from tfrl.runs.trackers.clients import CLIENTS


def pickled_call(function: Callable[..., Any], plan: Plan, *arguments: Any) -> bytes:
    """`function(plan, *arguments)` for a `Job`. What a script or a notebook defined goes along."""
    ids = [env for env in (plan.env, plan.eval_env) if isinstance(env, str)]
    specs = [gymnasium.registry[name] for name in ids if name in gymnasium.registry]
    for env in (plan.env, plan.eval_env):
        if isinstance(env, ENVIRONMENTS):
            # `dumps_for_worker` names what cannot be sent at all.
            with contextlib.suppress(UnpicklableError):
                require_copyable(env, several=False)
    code = {name: _sendable(item) for name, item in plan.code.items()}
    # A node of a cluster has an environment of its own.
    variables = {k: v for name in plan.run.trackers for k, v in CLIENTS[name]().variables().items()}
    call = functools.partial(_call, specs, variables, function, plan.replace(code=code), *arguments)
    remedy = "In place of an environment, a layer or a model, give a function that makes it."
    return dumps_for_worker(call, "Your objects", remedy)


def _sendable(item: Any) -> Any:
    keras = sys.modules.get("keras")  # Without it there is no layer, and it is slow to import.
    if keras is None or not isinstance(item, keras.Layer):
        return item
    from tfrl.models.copying import Parcel

    return Parcel(item)


def _call(
    specs: list[Any], variables: dict[str, str], function: Callable[..., Any], *arguments: Any
) -> None:
    os.environ.update(variables)
    load_tensorflow()
    for spec in specs:
        try:
            env_factory(spec.id, {}, ())
        except UsageError:  # Only the sender had registered it.
            gymnasium.registry[spec.id] = spec
    function(*arguments)
