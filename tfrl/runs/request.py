"""What the user asked for, before any default or check. No TensorFlow."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any, Self

from tfrl.configs.registry import given_name, reward_name
from tfrl.configs.team import CUSTOM
from tfrl.errors import UsageError
from tfrl.runs.teachers import sorted_teacher


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `tfrl.train` that decide a plan. `None` stands for one that was not given.

    `settings` holds only values that a config can. Where the user gave an object, it holds that
    object's name, and `code` holds the object.
    """

    algo: Any = None
    env: Any = None
    steps: Any = None
    seed: Any = None
    preset: Any = "auto"
    init_from: Any = None
    eval_env: Any = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """From the keyword arguments of `tfrl.train`."""
        own, settings = split_settings(arguments, _ARGUMENTS)
        code, settings = split_settings(settings, ("model", "torso", "transforms"))
        if transforms := code.pop("transforms", None):
            transforms = transforms.split(",") if isinstance(transforms, str) else transforms
            code["transforms"] = (
                transforms if isinstance(transforms, list | tuple) else [transforms]
            )
        named, teacher = sorted_teacher(settings.pop("teacher", None))
        settings, code = settings | named, code | teacher
        wrappers = settings.get("wrappers", ())
        if callable(wrappers):
            raise UsageError(f"wrappers must be a list, got {wrappers!r}.")
        if isinstance(wrappers, list | tuple) and any(map(callable, wrappers)):
            code["wrappers"], settings["wrappers"] = wrappers, tuple(map(given_name, wrappers))
        if ":" in (name := reward_name(settings.get("reward"))):
            code["reward"], settings["reward"] = settings["reward"], name
        if not isinstance(settings.get("validation_data"), str | os.PathLike | None):
            code["validation_data"] = settings.pop("validation_data")
        for name in GAME_CODE:
            if isinstance(value := settings.get(name), os.PathLike):
                settings[name] = os.fspath(value)
            elif _is_code(value):
                code[name], settings[name] = value, CUSTOM
        if not isinstance(settings.get("optimizer", ""), str) or any(
            map(callable, settings.values())
        ):
            from tfrl.optim.keras_optimizers import split_keras_objects

            settings, objects = split_keras_objects(settings)
            code |= objects
        code = {name: item for name, item in code.items() if item is not None}
        return cls(**own, settings=settings, code=code)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_model_as_setting(self) -> Self:
        """For a pretrained model, whose name or folder is a setting and not `module:name`."""
        if not isinstance(name := self.code.get("model"), str | os.PathLike):
            return self
        folder = os.path.abspath(os.path.expanduser(name))
        settings = {**self.settings, "model": folder if os.path.isdir(folder) else str(name)}
        return self.replace(settings=settings, code=split_settings(self.code, ["model"])[1])

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `tfrl.train` that were given."""
        own = {name: getattr(self, name) for name in _ARGUMENTS}
        given = {k: v for k, v in own.items() if v is not None and (k != "preset" or v != "auto")}
        return {**given, **self.settings, **self.code}


GAME_CODE = ("policies", "opponent")
_ARGUMENTS = ("algo", "env", "steps", "seed", "preset", "init_from", "eval_env")


def split_settings(
    settings: Mapping[str, Any], names: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings among `names`, and the others."""
    others = dict(settings)
    return {name: others.pop(name) for name in names if name in others}, others


def _is_code(value: Any) -> bool:
    """Whether it is an object or a `module:name`, and not a plain word or a folder."""
    if isinstance(value, str):
        return ":" in value and not os.path.exists(value)
    return value is not None
