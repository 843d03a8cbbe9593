"""Runs a study's trials in this process."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.configs.flag_text import as_flags
from tfrl.configs.tuning import Space, TuneConfig
from tfrl.envs.copies import restored_afterwards
from tfrl.envs.state.parts import ENVIRONMENTS
from tfrl.errors import UsageError
from tfrl.files import write_text
from tfrl.runs.json_values import from_json, has_absent
from tfrl.runs.plan import Plan
from tfrl.runs.request import GAME_CODE, split_settings
from tfrl.sweeps.study import Study

BEST_FLAGS = "best.flags"
_log = logging.getLogger("tfrl")


def run_trials(
    plan: Plan,
    folder: Path,
    space: Space,
    config: TuneConfig,
    options: Mapping[str, Any],
    given_callbacks: Sequence[Any],
    progress: bool,
) -> None:
    """Runs trials while the study needs more. `options` are those that the user gave."""
    from tfrl.runs.build import run_plan

    def train(seed: int, callbacks: Sequence[Any], **changes: Any) -> Any:
        still_open = tuple(name for name in plan.open_settings if name not in changes)
        own = plan.replace(
            seed=seed, settings=plan.settings.replace(**changes), open_settings=still_open
        )
        if "transforms" in plan.code:
            own = own.replace(
                code={**own.code, "transforms": copy.deepcopy(own.code["transforms"])}
            )
        with _undone_afterwards(plan, given_callbacks):
            return run_plan(own, callbacks=[*given_callbacks, *callbacks], progress=progress)

    def write_best(best: Any) -> None:
        _, given = split_settings(from_json(options), ["seed"])
        # The record holds only the word "custom" for these, and a flag needs their module:name.
        given |= {name: plan.code[name] for name in GAME_CODE if type(plan.code.get(name)) is str}
        typeable = {name: value for name, value in given.items() if not has_absent(value)}
        flags = as_flags(typeable | best.user_attrs["changes"])
        heading = f"# Trial {best.number} scored {best.value:.6g}."
        write_text(folder / BEST_FLAGS, "\n".join([heading, *flags]) + "\n")

    with _each_notice_once():
        Study(folder, space, config, plan.seed, plan.run.best_by).work(train, write_best)


def require_restorable(plan: Plan) -> None:
    """Refuses a layer without weights yet: there is nothing to put back after the first trial."""
    if not all(layer.built for layer in _layers_of(plan)):
        raise UsageError(
            "Every trial would train the same layer further. Give a function that makes it."
        )


def _layers_of(plan: Plan) -> list[Any]:
    return [x for x in plan.code.values() if hasattr(x, "variables") and not isinstance(x, type)]


@contextlib.contextmanager
def _undone_afterwards(plan: Plan, callbacks: Sequence[Any]) -> Iterator[None]:
    """A layer, an environment or a callback starts each trial as it was handed in."""
    layers = _layers_of(plan)
    values = [(variable, variable.numpy()) for layer in layers for variable in layer.variables]
    marks = [getattr(layer, "has_learned", False) for layer in layers]
    states = [copy.deepcopy(callback.state_dict()) for callback in callbacks]
    try:
        with contextlib.ExitStack() as restoring:
            for env in (plan.env, plan.eval_env):
                if isinstance(env, ENVIRONMENTS):
                    restoring.enter_context(restored_afterwards(env))
            yield
    finally:
        for variable, value in values:
            variable.assign(value)
        for layer, mark in zip(layers, marks, strict=True):
            layer.has_learned = mark
        for callback, state in zip(callbacks, states, strict=True):
            callback.load_state_dict(state)


@contextlib.contextmanager
def _each_notice_once() -> Iterator[None]:
    """Every trial would announce its preset, for one."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = record.getMessage() in seen
        seen.add(record.getMessage())
        return not is_repeated

    _log.addFilter(is_new)
    try:
        yield
    finally:
        _log.removeFilter(is_new)
