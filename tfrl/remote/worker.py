"""What runs in each Ray worker. It loads TensorFlow only for a policy that LiteRT does not run."""

import dataclasses
import os
import pickle
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.console import silenced
from tfrl.envs.access import serve_in_worker
from tfrl.envs.worker import WarningOutbox
from tfrl.errors import TfrlError, UsageError
from tfrl.programs.lite_runtime import LiteProgram, LiteRuntime
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.training.rollouts import Finished, Rollouts, RolloutSpec, environment_seed


@dataclasses.dataclass(frozen=True)
class Assignment:
    """A worker's part of a run: `num_envs` environments, counted on from number `first_env`.

    Attributes:
        make_env: A pickled function of `num_envs` and `seed`, whose modules lie on `path`.
        policy: For LiteRT, or else the files of a SavedModel. It returns `output_names`.
    """

    make_env: bytes
    path: list[str]
    spaces: dict[str, Any]
    policy: LiteProgram | dict[str, bytes]
    output_names: list[str]
    spec: RolloutSpec
    seed: int
    first_env: int
    num_envs: int


class Delivery(NamedTuple):
    """A batch, the episodes that ended in it, and the share of its time that environments took."""

    batch: Batch
    finished: list[Finished]
    environment_share: float


class Failure(NamedTuple):
    """An error in a worker. It is `final` if a new worker would do no better."""

    message: str
    final: type[TfrlError] | None


class Worker:
    """It is the `Acting` of its own rollouts.

    `life` sets its random numbers apart from those of the workers that it replaces, and `changes`
    is a pickle of what had been set on their environments.
    """

    _rollouts: Rollouts

    def __init__(
        self, assignment: Assignment, life: tuple[int, ...], changes: bytes | None
    ) -> None:
        self._assignment, self._life, self._changes = assignment, life, changes
        self._is_built, self._warnings = False, WarningOutbox()
        self.output_names = assignment.output_names

    def call(self, method: str, *arguments: Any) -> tuple[Any, list[str]]:
        """What `_attempt` gives, and the warnings since the last call."""
        return self._attempt(method, *arguments), self._warnings.take()

    def _attempt(self, method: str, *arguments: Any) -> Any:
        """The method's result, or a `Failure`: the user's own errors may not unpickle."""
        try:
            if not self._is_built:
                self._build()
            return getattr(self, method)(*arguments)
        except TfrlError as error:
            return Failure(str(error), type(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{frame.filename}:{frame.lineno}"
            return Failure(f"{type(error).__name__}: {error} ({where})", None)

    def collect(self, weights: Sequence[np.ndarray], epsilon: float) -> Delivery:
        started, before = time.perf_counter(), self._rollouts.environment_seconds
        self.act.set_weights(weights)
        batch, finished = self._rollouts.collect(self, epsilon)
        stepping = self._rollouts.environment_seconds - before
        return Delivery(batch, finished, stepping / (time.perf_counter() - started))

    def serve(self, queries: bytes) -> Any:
        self._rollouts.envs.fresh_seed = None
        return serve_in_worker(self._rollouts.envs, pickle.loads(queries))

    def process_id(self) -> int:
        return os.getpid()

    def state_dict(self) -> dict[str, Any]:
        return self._rollouts.state_dict()

    def resume(self, state: Mapping[str, Any] | None, life: tuple[int, ...]) -> str | None:
        """Goes on from `state`. Without one, or for the reason that it returns, `life` begins."""
        reason = None if state is None else self._rollouts.load_state_dict(state)
        if state is None or reason:
            self._rollouts = self._begin(self._rollouts.envs, life)
        return reason

    def close(self) -> None:
        if self._is_built:
            self._rollouts.envs.close()

    def _build(self) -> None:
        mine = self._assignment
        sys.path += [folder for folder in mine.path if folder not in sys.path]
        try:
            make_env = pickle.loads(mine.make_env)
        except ImportError as error:
            raise UsageError(
                f"The environment does not load ({error}). Install its module on every node."
            ) from None
        envs = make_env(num_envs=mine.num_envs, seed=self._environment_seed(self._life))
        if envs.num_envs != mine.num_envs:
            raise UsageError("With num_workers, a function must make one environment, not several.")
        Spaces.from_dict(mine.spaces).require_same(envs.spaces, "the agent", "the environment")
        if self._changes:
            envs.serve_each(pickle.loads(self._changes))
            envs.fresh_seed = None
        self.act = _runtime(mine.policy)
        self._rollouts = self._begin(envs, self._life)
        self._is_built = True

    def _begin(self, envs: Any, life: tuple[int, ...]) -> Rollouts:
        mine = self._assignment
        rng = np.random.default_rng([mine.seed, 1, 2, mine.first_env, *life])
        return Rollouts(envs, mine.spec, rng, self._environment_seed(life), 0)

    def _environment_seed(self, life: tuple[int, ...]) -> int:
        # The first life has the seeds that these environments would have in one process.
        restart = int(np.random.default_rng(life).integers(1, 2**62)) if any(life) else 0
        return environment_seed(self._assignment.seed, restart) + self._assignment.first_env


def _runtime(policy: LiteProgram | dict[str, bytes]) -> Any:
    if isinstance(policy, LiteProgram):
        return LiteRuntime(policy)
    # A worker has one core, and the GPU is the learner's.
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", CUDA_VISIBLE_DEVICES="-1")
    with silenced():
        from tfrl.remote.saved_policy import SavedRuntime

        return SavedRuntime(policy)
