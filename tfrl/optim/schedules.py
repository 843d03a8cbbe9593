"""Keras schedules and functions that a user gives in place of a setting's number."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.configs.registry import code_name
from tfrl.errors import UsageError


def split_schedules(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings that a run can store, and the schedules and functions that were among them.

    Each such setting holds its first value, and has an entry in `schedules`. One of Keras's own
    schedules is stored whole there. Of the user's code, only the name is.
    """
    custom = {name: value for name, value in given.items() if callable(value)}
    # Settings that come from a plan have been through here, and may have a preset's schedule.
    is_new = "learning_rate" in custom and "schedules" not in given
    if is_new and given.get("learning_rate_schedule", "constant") != "constant":
        raise UsageError(
            "learning_rate is a schedule or a function already. Leave learning_rate_schedule out."
        )
    settings = {**given, **{name: _first_value(name, own) for name, own in custom.items()}}
    if custom:
        stored = {name: _stored(own) for name, own in custom.items()}
        settings["schedules"] = {**given.get("schedules", {}), **stored}
    for name, own in settings.get("schedules", {}).items():
        if settings.get(name) is None:
            settings[name] = _first_value(name, rebuilt(name, own))
    return settings, custom


def call_function(name: str, function: Callable[..., Any], progress: float, steps: int) -> Any:
    """The value of the setting `name`. The name of the function's argument says what it gets."""
    done = min(progress, 1.0)
    arguments = {"done": done, "progress_remaining": 1 - done, "step": steps, "steps": steps}
    parameters = list(inspect.signature(function).parameters)[:1]
    if parameters and parameters[0] not in arguments:
        raise UsageError(
            f"{name} is a function of {parameters[0]!r}, which could count up or down. Name its "
            "argument done (from 0 to 1), progress_remaining (from 1 to 0, as in "
            "Stable-Baselines3) or step. Only a setting that is a real number takes a function."
        )
    return plain(function(*(arguments[parameter] for parameter in parameters)))


def rebuilt(name: str, stored: Any) -> LearningRateSchedule:
    """The Keras schedule of an entry of `schedules`."""
    if not isinstance(stored, Mapping):
        raise UsageError(f"schedules holds JSON. Give a schedule or a function itself as {name}=.")
    if "code" in stored:
        raise UsageError(
            f"The run used your own {name}, {stored['code']}, and tfrl imports nothing that a "
            f"stored file names. Hand it in with {name}= in Python, or give a number."
        )
    try:
        kinds = {kind.__name__: kind for kind in LearningRateSchedule.__subclasses__()}
        return kinds[stored["class_name"]].from_config(stored["config"])
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"In schedules, {name} must hold the class_name and the config of a schedule in "
            f"keras.optimizers.schedules ({error!r})."
        ) from None


def plain(value: Any) -> Any:
    """A tensor, a variable or a NumPy value as Python numbers."""
    value = value.numpy() if hasattr(value, "numpy") else value
    return value.tolist() if hasattr(value, "tolist") else value


def _first_value(name: str, schedule: Any) -> Any:
    if isinstance(schedule, LearningRateSchedule):
        return plain(schedule(tf.constant(0)))
    return call_function(name, schedule, 0.0, 0)


def _stored(schedule: Any) -> dict[str, Any]:
    kind = type(schedule)
    if getattr(keras.optimizers.schedules, kind.__name__, None) is not kind:
        return {"code": code_name(schedule)}
    config = keras.tree.map_structure(plain, schedule.get_config())
    return {"class_name": kind.__name__, "config": config}
