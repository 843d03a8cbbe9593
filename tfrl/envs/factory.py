"""From an id, an instance or a function to single Gymnasium environments."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers as stock_wrappers
from gymnasium.envs.registration import EnvSpec

from tfrl.envs.copies import copy_of
from tfrl.envs.state.parts import Game
from tfrl.errors import (
    GameGivenError,
    UsageError,
    import_extra,
    import_user_code,
    install_hint,
    suggest,
)

_EXTRA_BY_ENTRY_POINT = {"box2d": "box2d", "mujoco": "mujoco", "ale_py": "atari"}


@dataclasses.dataclass(frozen=True)
class Factory:
    """Makes one wrapped environment each time it is called. It can be pickled.

    Attributes:
        copies: Whether it copies an instance, and so never runs a constructor.
    """

    make: Callable[[], Any]
    copies: bool = False

    def __call__(self) -> Any:
        return self.make()

    @property
    def constructor(self) -> Callable[[], Any] | None:
        return None if self.copies else self.make


def env_factory(env: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Any]) -> Factory:
    if isinstance(env, Factory) and not (kwargs or wrappers):
        return env
    if isinstance(wrappers, str) or callable(wrappers):
        raise UsageError(f"wrappers must be a list, got {wrappers!r}.")
    layers = [find_wrapper(wrapper) for wrapper in wrappers]
    env = _find_env(env) if isinstance(env, str) else env
    if isinstance(env, EnvSpec):
        make: Callable[[], Any] = functools.partial(_make_registered, env, dict(kwargs))
    elif isinstance(env, gymnasium.Env):
        if kwargs:
            raise UsageError("env_kwargs cannot change an environment that is already built.")
        make = functools.partial(copy_of, env)
    elif isinstance(env, Game):
        raise GameGivenError(GameGivenError.MESSAGE)
    elif callable(env):
        make = functools.partial(call_with, env, dict(kwargs))
    else:
        raise UsageError(
            "An environment is an id, a gymnasium.Env, a function that makes one, or a "
            f"VectorEnv; got {type(env).__name__}.{_old_api_hint(env)}"
        )
    return Factory(functools.partial(_wrapped, make, layers), isinstance(env, gymnasium.Env))


def _wrapped(make: Callable[[], Any], layers: Sequence[Callable[[Any], Any]]) -> Any:
    env = _require_env(make(), "The environment function")
    for layer in layers:
        name = f"The wrapper {getattr(layer, '__name__', layer)}"
        try:
            wrapped = layer(env)
        except Exception as error:
            raise UsageError(
                f"{name} cannot wrap this environment ({error!r}). A wrapper is called with the "
                "environment alone."
            ) from error
        env = _require_env(wrapped, name)
    return env


def is_game(env: Any, backend: str = "sync") -> bool:
    """Whether `env` is a PettingZoo game, or the `module:function` of one. Nothing is called."""
    if not (isinstance(env, str) and ":" in env) or backend == "graph":
        return isinstance(env, Game)
    try:
        function = import_user_code(env, "game")
    except UsageError:
        return False
    if isinstance(function, type):
        return issubclass(function, Game)
    return callable(function) and env.rpartition(":")[2] not in gymnasium.registry


def _require_env(env: Any, maker: str) -> Any:
    if isinstance(env, Game):
        raise GameGivenError(GameGivenError.MESSAGE)
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        hint = _old_api_hint(env)
        raise UsageError(f"{maker} returned {type(env).__name__}, not a gymnasium.Env.{hint}")
    return env


def _old_api_hint(env: Any) -> str:
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        return ""
    return " Subclass gymnasium.Env; the package shimmy wraps one of the old gym API."


def call_with(function: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    try:
        return function(**kwargs)
    except TypeError as error:
        if not kwargs:
            raise
        raise UsageError(f"env_kwargs do not fit the environment function: {error}.") from error


def find_wrapper(wrapper: Any) -> Any:
    if callable(wrapper):
        return wrapper
    if ":" in wrapper:
        return import_user_code(wrapper, "wrapper")
    if wrapper not in stock_wrappers.__all__:
        raise UsageError(f"Unknown wrapper {wrapper!r}.{suggest(wrapper, stock_wrappers.__all__)}")
    return getattr(stock_wrappers, wrapper)


def _find_env(env_id: str) -> Any:
    """The spec of an id or a `module:Id`, or else the class of a `module:Class`."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            own = getattr(importlib.import_module(module), name, None)
        except (ImportError, TypeError) as error:
            raise UsageError(f"Cannot import the module of {env_id!r}: {error}.") from None
        if isinstance(own, type) and name not in gymnasium.registry:
            return own
    if name not in gymnasium.registry:
        if name.startswith("ALE/") or "NoFrameskip" in name:
            import_extra("ale_py", "atari")
        elif name.startswith(("MiniGrid-", "BabyAI-")):
            with contextlib.suppress(ImportError):
                importlib.import_module("minigrid")
        elif name.startswith("MinAtar/") and not any("MinAtar/" in n for n in gymnasium.registry):
            import_extra("minatar.gym", "minatar").register_envs()
    if name not in gymnasium.registry:
        hint = " Give your own as module:Class, or as module:Id if that module registers it."
        if module:
            hint = f" {module} does not register it, and has no class of that name."
        hint = suggest(name, gymnasium.registry) or hint
        raise UsageError(f"Unknown environment id {name!r}.{hint}")
    return gymnasium.registry[name]


def _make_registered(spec: Any, kwargs: dict[str, Any]) -> Any:
    entry_point = str(spec.entry_point)
    is_atari = entry_point.startswith("ale_py") and kwargs.get("obs_type") != "ram"
    step_limit = -1
    if is_atari:
        import_extra("cv2", "atari")
        ale = import_extra("ale_py", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        # The preprocessing skips frames itself and reads the screen in grey.
        kwargs = {"frameskip": 1, "obs_type": "grayscale", **kwargs}
        if kwargs.get("max_episode_steps") is not None:
            # The limit goes around the preprocessing, which makes one step of several frames.
            step_limit, kwargs["max_episode_steps"] = kwargs["max_episode_steps"], -1
    try:
        # tfrl checks every step itself, with messages that name the cause.
        env = gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        extra = next((e for part, e in _EXTRA_BY_ENTRY_POINT.items() if part in entry_point), None)
        remedy = f"Run {install_hint(extra)}." if extra else str(error)
        raise UsageError(f"{spec.id} needs a package that is not installed. {remedy}") from None
    except Exception as error:
        if not kwargs:
            raise
        cause = f"{type(error).__name__}: {error}".partition(" was raised from")[0]
        raise UsageError(f"env_kwargs do not fit {spec.id} ({cause}).") from error
    if is_atari:
        skip = 4 if kwargs["frameskip"] == 1 else 1
        # Random starts take action 0 for doing nothing, which not every game has.
        emulated: Any = env.unwrapped
        has_noop = not emulated.continuous and emulated.get_action_meanings()[0] == "NOOP"
        env = stock_wrappers.AtariPreprocessing(env, noop_max=30 * has_noop, frame_skip=skip)
        env = env if step_limit == -1 else stock_wrappers.TimeLimit(env, step_limit)
        env = stock_wrappers.FrameStackObservation(env, 4)
    return env
