"""`make_env`: any description of an environment to the vector interface."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.configs.encode import read_encode
from tfrl.configs.run import EnvConfig
from tfrl.envs.copies import require_copyable
from tfrl.envs.factory import env_factory
from tfrl.envs.graph.base import STOCK, find_graph_env, is_graph_env
from tfrl.envs.gymnasium_vector import GymnasiumVectorEnvs
from tfrl.envs.in_process import InProcessEnvs
from tfrl.envs.pool import PoolEnvs
from tfrl.envs.subprocesses import SubprocessEnvs
from tfrl.envs.vector import Envs
from tfrl.envs.wrappers import check_wrappers
from tfrl.errors import UsageError

MAX_EVALUATION_ENVS = 20


def make_env(
    env: Any,
    *,
    num_envs: int | None = None,
    seed: int = 0,
    env_backend: str = "sync",
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    encode: Any = None,
) -> Envs:
    """Builds `num_envs` environments (one by default) and resets them with `seed + i`.

    Args:
        env: An id (`module:Id` too), a `gymnasium.Env`, a function or class (`module:Class` too)
            that makes one, a `VectorEnv` or a `GraphEnv`. An instance is stepped itself, beside
            copies of it.
        num_envs: How many.
        seed: Environment i is reset with `seed + i`.
        env_backend: "sync" steps them in this process, "async" in worker processes, "envpool" in
            EnvPool's threads and "graph" in TensorFlow, which a `GraphEnv` implies.
        env_kwargs: Arguments of `gymnasium.make`, or of the function.
        wrappers: Functions of an environment, names in `gymnasium.wrappers`, or `module:Class`.
        encode: As the agent's setting. Environments need it to ignore keys and to pad sets.

    Returns:
        Environments for a `Trainer`, with the `spaces` that an agent needs. `close()` ends them.

    Examples:
        >>> with tfrl.make_env("CartPole-v1", num_envs=4) as env:
        ...     print(env.spaces.action)
        Discrete(2)
    """
    options = EnvConfig(env_backend=env_backend, env_kwargs=dict(env_kwargs or {}))
    if num_envs is not None and (not isinstance(num_envs, int) or num_envs < 1):
        raise UsageError(f"num_envs must be a whole number of at least 1, got {num_envs!r}.")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise UsageError(f"seed must be a whole number of at least 0, got {seed!r}.")
    seed, encode = int(seed), read_encode(encode)
    if isinstance(env, Envs | VectorEnv):
        if options != EnvConfig() or wrappers:
            raise UsageError("env_backend, env_kwargs and wrappers cannot change a VectorEnv.")
        if num_envs not in (None, env.num_envs):
            raise UsageError(f"num_envs is {num_envs}, but the VectorEnv has {env.num_envs}.")
    if isinstance(env, Envs):
        return env
    envs = _make(env, options, wrappers, num_envs or 1, seed, encode)
    envs.recipe = env, options.env_options() | {"wrappers": wrappers}
    return envs


def is_built(env: Any) -> bool:
    """Whether `env` is the user's own object, which is theirs to close."""
    return isinstance(env, gymnasium.Env | VectorEnv | Envs)


def evaluation_envs(
    cleanup: contextlib.ExitStack, env: Any, episodes: int, seed: int, **options: Any
) -> Envs:
    """The environments that a policy is scored in. `cleanup` closes those that tfrl makes."""
    if is_built(env):
        return make_env(env, seed=seed, **options)
    if options.get("env_backend") == "graph" and isinstance(env, str) and env in STOCK:
        # A step at a time, Gymnasium's own version is faster, and it is the one that counts.
        options["env_backend"] = "sync"
    count = min(episodes, MAX_EVALUATION_ENVS)
    return cleanup.enter_context(make_env(env, num_envs=count, seed=seed, **options))


def _make(
    env: Any, options: EnvConfig, wrappers: Sequence[Any], count: int, seed: int, encode: Any
) -> Envs:
    env_backend = options.env_backend
    if isinstance(env, VectorEnv):
        return _in_this_process([env], seed, encode)
    if is_graph_env(env):
        if env_backend not in ("sync", "graph"):
            raise UsageError(f"A GraphEnv runs in the graph, not with env_backend={env_backend}.")
        env_backend = "graph"
    if wrappers and env_backend in ("envpool", "graph"):
        raise UsageError(f"Gymnasium's wrappers cannot wrap env_backend={env_backend}.")
    if env_backend == "envpool":
        return PoolEnvs(env, options.env_kwargs, count, seed, encode)
    if env_backend == "graph":
        found = find_graph_env(env, options.env_kwargs)
        from tfrl.envs.graph.vector import GraphEnvs

        return GraphEnvs(found, count, seed, encode)
    factory = env_factory(env, options.env_kwargs, wrappers)
    is_instance = isinstance(env, gymnasium.Env)
    if is_instance and (count > 1 or env_backend == "async"):
        require_copyable(env, several=count > 1, encode=encode)
    if env_backend == "async":
        return SubprocessEnvs(factory, count, seed, encode)
    if not is_instance:
        envs = [factory()]
        envs += [] if isinstance(envs[0], VectorEnv) else [factory() for _ in range(count - 1)]
        return _in_this_process(envs, seed, encode, factory.constructor)
    # The copies first: a wrapper may change the environment that it is put around.
    copies = [factory() for _ in range(count - 1)]
    return _in_this_process([env_factory(lambda: env, {}, wrappers)(), *copies], seed, encode)


def _in_this_process(envs: list[Any], seed: int, encode: Any, constructor: Any = None) -> Envs:
    if isinstance(envs[0], VectorEnv):
        made: Envs = GymnasiumVectorEnvs(envs[0], seed, encode, constructor)
    else:
        made = InProcessEnvs(envs, seed, encode, constructor)
    check_wrappers(envs[0], made)
    return made
