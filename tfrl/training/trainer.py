"""The loop: collect a batch, call `train_on_batch`, tell the callbacks."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tfrl.configs.limits import cost_limits_of
from tfrl.envs.access import EnvAccess
from tfrl.envs.vector import Envs
from tfrl.errors import DivergedError, UsageError
from tfrl.formats.checkpoints import is_first_format, upgrade_trainer
from tfrl.state import State, describe_parts
from tfrl.training.callbacks import Callback, callback_list
from tfrl.training.collector import Collector, EnvCollector
from tfrl.training.criterion import Criterion
from tfrl.training.episodes import Episodes
from tfrl.training.evaluation import EvaluationResult
from tfrl.training.graph_collector import GraphCollector
from tfrl.training.hindsight import with_hindsight
from tfrl.training.learner import Learner
from tfrl.training.limit_watch import LimitWatch
from tfrl.training.logbook import Logbook
from tfrl.training.overlap import OverlappingCollector, overlaps

LearnerT = TypeVar("LearnerT", bound=Learner)
# Whether an evaluation's policy becomes the best one, given the best score so far, if any.
Selection = Callable[[EvaluationResult, float | None], bool]
highest_return: Selection = Criterion().is_best
_OWN_STATE = (
    "seconds",
    "time_spent",
    "evaluations",
    "best_score",
    "best_step",
    "best_weights",
    "unsettled_metrics",
)


class Trainer(Generic[LearnerT]):
    """Trains any learner on the batches of any collector.

    Args:
        agent: What learns.
        env: From `make_env`. Logs, text and Ray workers come as a `Collector`.
        callbacks: Called in this order.
        evaluator: A function that scores the current policy, such as an `Evaluator`. It runs
            at the end too.
        eval_every: The steps between evaluations.
        evaluate_first: Evaluate before any update.
        best_by: The measure by which evaluations are compared; see `RunConfig`.
        is_best: While that is the return, decides which evaluation's weights are kept.
        log_every: The steps that a row of metrics for `Callback.on_log` averages, at least.

    Attributes:
        episodes: The finished training episodes.
        evaluations: The step and mean return of each evaluation.
        evaluation_means: The `EvaluationResult.means` of each.
        best_score: That of the best evaluation, in the measure of `best_by`.
        seconds: Time spent in `train`, over all calls and resumes.
        time_spent: Those seconds by phase: "compiling" (with the first update), "environment",
            "acting", "updating", "evaluation" and "logging". A collector that does not tell the
            environment from acting has "collecting"; in the graph, those and updating are "fused".
            With `overlap`, "updating" is only the part that outlasts collecting.
        activity: "updating" while the learner's state is not fit to save, "waiting" while it
            collects or evaluates, and otherwise `None`. It stays as it is if training fails.

    Examples:
        >>> env = tfrl.make_env("CartPole-v1", num_envs=4)
        >>> trainer = tfrl.Trainer(tfrl.A2C(env.spaces), env)
        >>> _ = trainer.train(updates=10)
        >>> trainer.agent.steps
        200
    """

    def __init__(
        self,
        agent: LearnerT,
        env: Envs | Collector,
        *,
        callbacks: Sequence[Callback] | Callback | None = (),
        evaluator: Callable[[], EvaluationResult] | None = None,
        eval_every: int | None = None,
        evaluate_first: bool = False,
        best_by: str = "return",
        is_best: Selection = highest_return,
        log_every: int = 1000,
    ) -> None:
        self.agent = agent
        self.callbacks = [*callback_list(callbacks), Logbook(log_every)]
        self.collector = with_hindsight(agent, _as_collector(agent, env))
        self.evaluator, self._eval_every = evaluator, eval_every
        self._evaluate_first, self.criterion = evaluate_first, Criterion(best_by)
        self._is_best = is_best if best_by == "return" else self.criterion.is_best
        if cost_limits_of(agent):
            watch = LimitWatch(eval_every, self._is_best)
            self.callbacks, self._is_best = [watch, *self.callbacks], watch.judge
        self.episodes = Episodes()
        self.batch: Any = None  # The latest one that `collect` gave.
        self.seconds = 0.0
        self.time_spent: dict[str, float] = {}
        self.target = 0
        self.stop_reason: str | None = None
        self.interrupted = False
        self.activity: str | None = None
        self.evaluations: list[tuple[int, float]] = []
        self.evaluation_means: list[dict[str, float]] = []
        self.best_score: float | None = None
        self.best_step = 0
        self.best_weights: State | None = None
        # Those of an update whose evaluation and logging have not happened yet.
        self.unsettled_metrics: dict[str, float] | None = None
        self._has_compiled = False
        self._clock = time.perf_counter()

    @property
    def position(self) -> int:
        """How far the run is, in the collector's unit. `train` goes on until this is `target`."""
        return int(getattr(self.agent, self.collector.unit))

    @property
    def env(self) -> EnvAccess | None:
        """The training environments, for `call`, `get_attr` and `set_attr`."""
        return self.collector.envs

    @property
    def eval_env(self) -> EnvAccess | None:
        """The same for evaluation. `None` in a run that evaluates in no environment."""
        return getattr(self.evaluator, "envs", None)

    @property
    def last_score(self) -> float | None:
        """That of the last evaluation, in the measure of `best_by`."""
        return self.criterion.score(self.evaluation_means[-1]) if self.evaluations else None

    @property
    def evaluated_step(self) -> int:
        return self.evaluations[-1][0] if self.evaluations else 0

    def collect(self) -> Any:
        """The next `[rollout_length, num_envs, ...]` batch, from the current policy."""
        self.batch = batch = self.collector.collect()
        self._take_episodes()
        return batch

    def train(self, *, steps: int | None = None, updates: int | None = None) -> Episodes:
        """Trains until the agent has seen `steps` or made `updates` in total, in whole batches."""
        self._set_target(steps, updates)
        if self.evaluator is None and self.criterion.text != "return":
            raise UsageError("best_by needs evaluations. Give the Trainer an evaluator.")
        self.stop_reason, self.interrupted, self.activity = None, False, None
        self._clock = time.perf_counter()
        with contextlib.ExitStack() as ending:
            for callback in self.callbacks:
                callback.on_train_begin(self)
                ending.callback(callback.on_train_end, self)
            try:
                self._run()
            except BaseException as error:
                cause = self._divergence_behind(error)
                for callback in self.callbacks:
                    callback.on_train_error(self, cause or error)
                if cause:
                    raise cause from error
                raise
        return self.episodes

    def stop(self, reason: str = "a callback asked", *, interrupt: bool = False) -> None:
        """Ends training after this update. An `interrupt` skips the final evaluation."""
        self.stop_reason = reason
        self.interrupted |= interrupt

    def is_due(self, every: int | None) -> bool:
        """Whether the last batch took `position` past a multiple of `every`."""
        return bool(every and self.position % every < self.collector.steps_per_batch)

    def state_dict(self) -> State:
        states = [(_state_name(item), item.state_dict()) for item in self.callbacks]
        stateless = {name for name, _ in states} - {name for name, own in states if own}
        return {
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(),
            "episodes": self.episodes.state_dict(),
            "eval_env": self.eval_env.changes_state() if self.eval_env else {},
            "evaluation_means": [list(map(list, means.items())) for means in self.evaluation_means],
            "best_by": self.criterion.text,
            "callbacks": [[name, own] for name, own in states if name not in stateless],
            "own": {name: getattr(self, name) for name in _OWN_STATE},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if is_first_format(state):
            parts, policy = describe_parts(self.agent.parts), self.agent.policy_state()
            state = upgrade_trainer(state, self.state_dict(), parts, policy)
        self.agent.load_state_dict(state["agent"])
        self.collector.load_state_dict(state["collector"])
        self.episodes.load_state_dict(state["episodes"])
        vars(self).update({name: state["own"][name] for name in _OWN_STATE})
        self.evaluations = [(step, score) for step, score in self.evaluations]
        self._load_evaluation(state)
        stored = list(state["callbacks"])
        for callback in self.callbacks:
            names = [name for name, _ in stored]
            if _state_name(callback) in names:
                callback.load_state_dict(stored.pop(names.index(_state_name(callback)))[1])

    def _load_evaluation(self, state: Mapping[str, Any]) -> None:
        returns = [[("mean_return", mean)] for _, mean in self.evaluations]
        self.evaluation_means = list(map(dict, state.get("evaluation_means", returns)))
        if self.eval_env:
            self.eval_env.load_changes(state.get("eval_env", {}))
        if self.evaluations and state.get("best_by", "return") != self.criterion.text:
            # The stored best policy stays so until one beats it by the new measure.
            best = [step for step, _ in self.evaluations].index(self.best_step)
            self.best_score = self.criterion.score(self.evaluation_means[best])

    def _run(self) -> None:
        if self._evaluate_first and not self.evaluations:
            self._evaluate()
        self._settle()
        first = self.agent.updates
        reads_only = not any(callback.changes_weights for callback in self.callbacks)
        while self.position < self.target and self.stop_reason is None:
            if reads_only and self.agent.updates > first:
                self.collector.follow_update()
            for metrics in self._fused_updates() if self.collector.fuses() else [self._update()]:
                self._has_compiled, self.unsettled_metrics = True, metrics
                for callback in self.callbacks:
                    callback.on_update(self, metrics)
                self._settle()
        if not self.interrupted and self.agent.steps > self.evaluated_step:
            self._evaluate()
        for callback in self.callbacks:
            callback.on_train_finished(self)

    def _update(self) -> dict[str, float]:
        self.activity, before = "waiting", self.collector.environment_seconds
        batch, metrics = self.collect(), dict[str, float]()
        self.activity, collecting = "updating", time.perf_counter() - self._clock

        def update() -> None:
            metrics.update(self.agent.train_on_batch(batch) | self.collector.metrics())
            # The collector may still be at work on the next batch.
            self.unsettled_metrics, self.activity = metrics, "waiting"

        collecting += self.collector.learn(update)
        self.activity, collected = None, self._clock + collecting
        if stepping := self.collector.environment_seconds - before:
            self._charge("environment", self._clock + stepping)
        self._charge("acting" if stepping else "collecting", collected)
        self._charge("updating" if self._has_compiled else "compiling")
        return metrics

    def _fused_updates(self) -> Iterator[dict[str, float]]:
        """Runs updates in one call, up to the next evaluation or checkpoint."""
        periods = [self._eval_every, *(callback.pause_every for callback in self.callbacks)]
        spans = [every - self.position % every for every in periods if every]
        span = min([self.target - self.position, *spans]) if self._has_compiled else 1
        self.activity = "updating"
        for metrics, is_last in self.collector.train(-(-span // self.collector.steps_per_batch)):
            # Until the last is counted, the weights are ahead of the counters.
            self.activity = None if is_last else "updating"
            self._take_episodes()
            self._charge("fused" if self._has_compiled else "compiling")
            yield metrics

    def _settle(self) -> None:
        """Evaluates and logs after an update. If that failed, a resumed run does it first."""
        if (metrics := self.unsettled_metrics) is None:
            return
        self._charge("logging")
        if self.is_due(self._eval_every) and self.agent.steps > self.evaluated_step:
            self._evaluate()
        for callback in self.callbacks:
            callback.on_settled(self, metrics)
        self.unsettled_metrics = None
        self._charge("logging")

    def _evaluate(self) -> None:
        if self.evaluator is None:
            return
        self.activity = "waiting"
        result = self.evaluator()
        self.activity = None
        means = result.means()
        score = self.criterion.score(means)
        if np.isnan(score) and not self.evaluations and self.criterion.name != "return":
            self.criterion.report_missing(result)
        self.evaluations.append((self.agent.steps, result.mean))
        self.evaluation_means.append(means)
        if self._is_best(result, self.best_score):
            self.best_score, self.best_step = score, self.agent.steps
            self.best_weights = self.agent.policy_state()
        self._charge("evaluation")
        for callback in self.callbacks:
            callback.on_evaluation(self, result)

    def _divergence_behind(self, error: BaseException) -> DivergedError | None:
        """A policy that has blown up fails wherever its actions go, such as in the environment."""
        if isinstance(error, Exception) and not isinstance(error, DivergedError):
            with contextlib.suppress(Exception):  # The model may be what raised.
                if self.agent.updates and self.agent.has_diverged():
                    return DivergedError(
                        f"The policy's outputs are not finite at step {self.agent.steps:,}. Lower "
                        "learning_rate, which a run can do as it resumes."
                    )
        return None

    def _set_target(self, steps: int | None, updates: int | None) -> None:
        size, total = self.collector.steps_per_batch, updates if steps is None else steps
        if total is None or None not in (steps, updates):
            raise UsageError("Give either steps or updates.")
        if not isinstance(total, int | float | np.integer) or total < 1 or total % 1:
            raise UsageError(
                f"steps or updates must be a whole number of at least 1, got {total!r}."
            )
        left = total - self.agent.updates if steps is None else -((self.position - total) // size)
        self.target = self.position + max(int(left), 0) * size
        if left > 0:
            self.agent.plan_schedules(self.target)

    def _take_episodes(self) -> None:
        for episode in self.collector.take_episodes():
            self.episodes.append((episode[0], episode[1], episode[2], self.seconds), *episode[3:])

    def _charge(self, phase: str, until: float | None = None) -> None:
        now = until or time.perf_counter()
        self.time_spent[phase] = self.time_spent.get(phase, 0.0) + now - self._clock
        self.seconds += now - self._clock
        self._clock = now


def _state_name(callback: Callback) -> str:
    return callback.state_name or type(callback).__name__


def _as_collector(agent: Any, env: Envs | Collector) -> Collector:
    if isinstance(env, Collector):
        return env
    if not isinstance(env, Envs):
        raise UsageError(f"Trainer takes tfrl.make_env(...), got {type(env).__name__}.")
    stepping = OverlappingCollector if overlaps(agent) else EnvCollector
    kind: Any = GraphCollector if env.in_graph else stepping
    return kind(agent, env)  # type: ignore[no-any-return]
