"""Collects an agent's batches on Ray workers."""

import contextlib
import functools
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.agents.base import Agent
from tfrl.configs.run import RunConfig
from tfrl.envs.copies import dumps_for_worker, require_copyable
from tfrl.envs.factory import env_factory
from tfrl.envs.graph.base import is_graph_env
from tfrl.envs.make import make_env
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError, import_extra
from tfrl.models.actor import Actor
from tfrl.remote.cluster import ray_session
from tfrl.remote.pool import RemoteEnvs, WorkerPool
from tfrl.remote.saved_policy import save_policy
from tfrl.remote.worker import Assignment, Delivery
from tfrl.spaces.batch import Batch
from tfrl.training.collector import (
    Collector,
    prepare_online,
    report_restart,
    rollout_spec,
    sampling_actor,
)
from tfrl.training.rollouts import cut_short

_NO_ANSWER = "a worker did not answer when the run was saved"
_NOT_HELD = "the checkpoint does not hold these workers"


class RemoteCollector(Collector):
    """Batches of `[rollout_length, num_envs]`, as in one process, however many workers there are.

    `actor` never acts here: it knows which weights the workers need.
    """

    envs: RemoteEnvs

    def __init__(self, agent: Agent[Any, Any], actor: Actor, pool: WorkerPool, width: int) -> None:
        self._agent, self.actor, self.pool, self.num_envs = agent, actor, pool, width
        self.steps_per_batch = agent.rollout_length(width) * width
        self._steps, self._lag, self.envs = agent.steps, 0, RemoteEnvs(pool)
        self._failure: str | None = None

    def collect(self) -> Batch:
        started = time.perf_counter()
        try:
            weights = self.pool.ray.put(self.actor.weights())
            batch, finished, share = self._next(weights, self._agent.epsilon(self._steps))
        except BaseException as error:
            self._failure = cut_short(error)
            raise
        self._failure = None
        self._add_episodes(self._steps, finished)
        self._steps += self.steps_per_batch
        # The learner's wait is divided as the workers' time was.
        self.environment_seconds += share * (time.perf_counter() - started)
        return batch

    def metrics(self) -> dict[str, float]:
        return {"policy_lag": self._lag, "worker_restarts": self.pool.restarts}

    def state_dict(self) -> dict[str, Any]:
        workers = None if self._failure else self._states()
        return {
            "steps": self._steps,
            "restarts": self.pool.restarts,
            "workers": workers or [],
            "restart_reason": self._failure or (_NO_ANSWER if workers is None else None),
            "changes": self.envs.changes_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pool, stored = self.pool, state.get("workers", [])
        self._steps = pool.first_step = state["steps"]
        pool.restarts = state.get("restarts", 0)
        reasons = []
        if len(stored) != len(pool):
            stored, reasons = [None] * len(pool), [state.get("restart_reason") or _NOT_HELD]
        self.envs.load_changes(state.get("environments", state).get("changes", {}))
        reasons += pool.ask_all("resume", [(own, pool.life) for own in stored])
        if self._steps and any(reasons):
            report_restart(next(filter(None, reasons)))

    def _next(self, weights: Any, epsilon: float) -> Delivery:
        raise NotImplementedError

    def _states(self) -> list[dict[str, Any]] | None:
        return []


class SynchronousCollector(RemoteCollector):
    """Each worker fills its columns of every batch with the newest weights."""

    def _next(self, weights: Any, epsilon: float) -> Delivery:
        parts = self.pool.ask_all("collect", [(weights, epsilon)] * len(self.pool))
        finished, first = [], 0
        for part in parts:
            width = part.batch.reward.shape[1]
            for episode in part.finished:
                t, env = divmod(episode[0] - 1, width)
                finished.append((t * self.num_envs + first + env + 1, *episode[1:]))
            first += width
        batch = parts[0].batch.map(_side_by_side, *(part.batch for part in parts[1:]))
        share = sum(part.environment_share for part in parts) / len(parts)
        return Delivery(batch, sorted(finished), share)

    def _states(self) -> list[dict[str, Any]] | None:
        return self.pool.states()


class AsynchronousCollector(RemoteCollector):
    """Each worker makes whole batches, and goes on while the learner updates.

    The queue is the batches that were ordered and not yet taken. A worker gets a new order, with
    the newest weights, only when one of its batches is taken, which bounds the queue and the lag.
    """

    def __init__(
        self, agent: Agent[Any, Any], actor: Actor, pool: WorkerPool, width: int, queue_size: int
    ) -> None:
        super().__init__(agent, actor, pool, width)
        self._queue_size = queue_size
        # For each order, oldest first: its worker, and the updates that its weights had seen.
        self._queue: dict[Any, tuple[int, int]] = {}

    def _next(self, weights: Any, epsilon: float) -> Delivery:
        def order(workers: Sequence[int]) -> None:
            for worker in workers:
                reference = self.pool.send(worker, "collect", weights, epsilon)
                self._queue[reference] = worker, self._agent.updates

        if not self._queue:
            order([*range(len(self.pool))] * self._queue_size)
        while True:
            reference = self.pool.first_ready(list(self._queue))
            worker, updates = self._queue.pop(reference)
            succeeded, delivery = self.pool.receive(worker, reference)
            if succeeded:
                order([worker])
                self._lag = self._agent.updates - updates
                return delivery
            self._queue = {key: value for key, value in self._queue.items() if value[0] != worker}
            order([worker] * self._queue_size)


@contextlib.contextmanager
def remote_collector(
    agent: Agent[Any, Any], env: Any, run: RunConfig, options: Mapping[str, Any]
) -> Iterator[RemoteCollector]:
    """Starts `run.num_workers` workers, and ends them and any Ray that it started."""
    width = agent.config.num_envs
    is_asynchronous = agent.tolerates_lag
    _check(agent, env, run, is_asynchronous)
    prepare_online(agent, width)
    shares = [len(share) for share in np.array_split(range(width), run.num_workers)]
    widths = [width] * run.num_workers if is_asynchronous else shares
    maker = _pickled_maker(env, options, agent.spaces.encode)
    spec = rollout_spec(agent, width)
    actors = {count: sampling_actor(agent, count) for count in set(widths)}
    policies = {count: actor.program or save_policy(actor) for count, actor in actors.items()}
    common = maker, sys.path, agent.spaces.to_dict()
    names = actors[widths[0]].output_names
    assignments = [
        Assignment(*common, policies[count], names, spec, agent.seed, sum(widths[:worker]), count)
        for worker, count in enumerate(widths)
    ]
    cpus = math.ceil(max(run.worker_cpus, 1)) * run.num_workers
    with (
        ray_session(run.ray_address, cpus) as ray,
        contextlib.closing(WorkerPool(ray, assignments, run.worker_cpus)) as pool,
    ):
        # Their start is no part of training's time, and its errors come before anything is stored.
        pool.ask_all("process_id")
        if is_asynchronous:
            yield AsynchronousCollector(agent, actors[width], pool, width, run.queue_size)
        else:
            yield SynchronousCollector(agent, actors[widths[0]], pool, width)


def _check(agent: Agent[Any, Any], env: Any, run: RunConfig, is_asynchronous: bool) -> None:
    import_extra("ray", "ray")
    if run.env_backend == "graph" or is_graph_env(env):
        raise UsageError("An in-graph environment runs in the learner itself. Set num_workers=0.")
    if agent.config.run_eagerly:
        raise UsageError("Workers run a traced policy. To debug eagerly, set num_workers=0.")
    if isinstance(env, Envs | VectorEnv):
        raise UsageError("Workers make their own environments. Give an id or a function for one.")
    if isinstance(env, gymnasium.Env):
        require_copyable(env, several=agent.config.num_envs > 1, encode=agent.spaces.encode)
    if not is_asynchronous and agent.config.num_envs < run.num_workers:
        raise UsageError(
            f"{run.num_workers} workers cannot share {agent.config.num_envs} environments. "
            "Raise num_envs or lower num_workers."
        )


def _pickled_maker(env: Any, options: Mapping[str, Any], encode: Any) -> bytes:
    if options["env_backend"] == "envpool":
        maker = functools.partial(make_env, env, **options)
    else:
        # The factory holds an id's registration, which a worker may lack.
        factory = env_factory(env, options["env_kwargs"], options["wrappers"])
        maker = functools.partial(make_env, factory, env_backend=options["env_backend"])
    maker = functools.partial(maker, encode=encode)
    return dumps_for_worker(maker, "The environment", "Give a function that makes one.")


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.concatenate(columns, axis=1)
