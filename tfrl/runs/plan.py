"""What a run is: its algorithm, what it learns from, and every setting. No TensorFlow."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tfrl.configs.registry import Algorithm, code_name, stored_algorithm
from tfrl.configs.run import RunConfig
from tfrl.errors import StorageError, UsageError
from tfrl.runs.datasets import DATASETS, Dataset
from tfrl.runs.directory import is_finetuning
from tfrl.runs.json_values import from_json, has_absent, settings_to_json
from tfrl.runs.request import GAME_CODE

_NOT_FOR_LOADING = ("wrappers", "optimizer", "transforms", "teacher", *GAME_CODE)
_NEVER_IMPORTED = "and tfrl imports nothing that a stored file names"


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that `build` needs. It is data, so it can be stored and sent to other processes.

    Attributes:
        steps: The run's length. From a log or text, it counts updates.
        env: Whatever `make_env` takes. A run from a log only evaluates in it.
        env_name: What a stored run keeps of `env`: its id, or "" for the user's own.
        datasets: Any of a `log`, `demos`, `prefill` and `text`.
        code: The user's objects, by the argument that they are for, such as `model` or `torso`.
            In a stored run's plan they are `None` until they are handed in again.
        init_from: The folder of the run whose best weights this one starts from.
        open_settings: Those that were not given, so that a trained `model` may still decide them.
    """

    algorithm: Algorithm
    seed: int
    steps: int
    settings: Any
    run: RunConfig
    env: Any = None
    env_name: str | None = None
    eval_env: Any = None
    datasets: Mapping[str, Dataset] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    preset: str | None = None
    init_from: str | None = None
    open_settings: tuple[str, ...] = ()

    @property
    def learns_from(self) -> str:
        """Where its batches come from: "env", "log" or "text"."""
        return next((kind for kind in ("log", "text") if kind in self.datasets), "env")

    @property
    def is_game(self) -> bool:
        """Whether `env` is a PettingZoo game."""
        return self.run.policies is not None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def env_options(self) -> dict[str, Any]:
        """The arguments of `make_env`, apart from the number of environments and their seed."""
        return self.run.env_options() | {"wrappers": self.code.get("wrappers") or self.run.wrappers}

    def describe(self) -> dict[str, Any]:
        """The plan as JSON values, without the user's objects."""
        for_training = (*_NOT_FOR_LOADING, *getattr(self.settings, "schedules", ()))
        return {
            "kind": "sequence" if self.learns_from == "text" else "agent",
            "algorithm": self.algorithm.name,
            "env": self.env_name or None,
            "has_env": self.env_name is not None,
            "eval_env": env_name(self.eval_env),
            "seed": self.seed,
            "steps": self.steps,
            "settings": settings_to_json(self.settings.to_dict()),
            "run": settings_to_json(self.run.to_dict()),
            **{kind: dataset.describe() for kind, dataset in self.datasets.items()},
            "user_code": [name for name in self.code if name not in for_training],
            "transforms": transform_names(self.code.get("transforms", ())),
            "open_settings": list(self.open_settings),
            "preset": self.preset,
            "init_from": self.init_from,
        }

    @classmethod
    def from_description(cls, stored: Mapping[str, Any], algo: Any = None) -> Self:
        """A stored run. `algo` is the user's algorithm, if it used one. Nothing is imported."""
        try:
            kind = "finetune" if is_finetuning(stored) else stored["kind"]
            algorithm = stored_algorithm(stored["algorithm"], kind, algo)
            kinds = [kind for kind in DATASETS if kind in stored]
            return cls(
                algorithm,
                stored["seed"],
                stored["steps"],
                algorithm.config.from_dict(from_json(stored["settings"])),
                RunConfig.from_dict(from_json(stored["run"])),
                env=_unless_imported(stored["env"]),
                env_name=stored["env"] or ("" if stored["has_env"] else None),
                eval_env=_unless_imported(stored["eval_env"]),
                datasets={k: Dataset.from_description(DATASETS[k], stored[k]) for k in kinds},
                code=dict.fromkeys(stored["user_code"]),
                preset=stored["preset"],
                init_from=stored["init_from"],
                open_settings=tuple(stored.get("open_settings", ())),
            )
        except (KeyError, TypeError) as error:
            raise StorageError(f"The run's stored description is damaged: {error!r}.") from None

    def with_code(self, given: Mapping[str, Any]) -> Self:
        """A stored run's plan with the user's objects, all of which must be handed in again."""
        code = {**self.code, **{name: item for name, item in given.items() if item is not None}}
        for name in code:
            if code[name] is None:
                stored = getattr(self.settings, name, "module:name")
                flag = f"--{name}={stored}, or " if stored and name != "validation_data" else ""
                raise UsageError(
                    f"The run used your own {name}, {_NEVER_IMPORTED}. Hand it in with "
                    f"{flag}{name}= in Python."
                )
        return self.replace(code=code)

    def with_env(self, env: Any, given: Mapping[str, Any]) -> Self:
        """A stored run's plan with `env`, if one is handed in, and the `given` run settings."""
        if env is None and self.env_name is None:
            raise UsageError(
                "The run learned from a log, without an environment. Name one with --env=ID, or "
                "estimate its return with tfrl ope."
            )
        if env is None and self.env is None:
            own = f"the environment {self.env_name}" if self.env_name else "your own environment"
            raise UsageError(
                f"The run used {own}, {_NEVER_IMPORTED}. Hand it in with "
                f"--env={self.env_name or 'module:Class'}, or env= in Python."
            )
        named = [wrapper for wrapper in self.run.wrappers if ":" in wrapper]
        if named and "wrappers" not in given:
            raise UsageError(
                f"The run used the wrapper {named[0]}, {_NEVER_IMPORTED}. Hand it in with "
                f"--wrappers={','.join(self.run.wrappers)}, or wrappers= in Python."
            )
        run = self.run.replace(**given)
        if run.env_kwargs:  # Given keys go on top of the stored ones. An empty mapping clears them.
            run = run.replace(env_kwargs={**self.run.env_kwargs, **run.env_kwargs})
        if has_absent(run.env_kwargs):
            raise UsageError("The run's env_kwargs held an object of yours. Hand them in again.")
        return self.replace(env=self.env if env is None else env, run=run)


def transform_names(transforms: Sequence[Any]) -> list[str]:
    """Their classes' names, without the modules, which may move."""
    names = (item if isinstance(item, str) else code_name(item) for item in transforms)
    return [name.rpartition(":")[2] for name in names]


def env_name(env: Any) -> str | None:
    """An id as it is, "" for an object, and `None` for no environment."""
    return env if env is None or isinstance(env, str) else ""


def _unless_imported(name: str | None) -> str | None:
    return name if name and ":" not in name else None
