"""Hooks into a training run, and the usual reasons to stop one."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfrl.configs.limits import cost_limits_of
from tfrl.errors import UsageError
from tfrl.training.cost_report import CostReport

if TYPE_CHECKING:
    from tfrl.training.evaluation import EvaluationResult
    from tfrl.training.trainer import Trainer


class Callback:
    """Override what you need. `trainer.stop(reason)` ends training after the current update.

    What `state_dict` returns (numbers, text, lists, dicts, arrays) goes into checkpoints.

    Examples:
        >>> class Brief(tfrl.Callback):
        ...     def on_update(self, trainer, metrics):
        ...         trainer.stop("one update is enough")
        >>> tfrl.train("ppo", "CartPole-v1", callbacks=[Brief()]).agent.updates
        1
    """

    # If no callback does, the actor takes its weights from each update instead of reading them.
    changes_weights = True
    # Whether `on_log` gets the rows of episodes, which take time where those are short.
    logs_episodes = True
    # An in-graph environment makes many updates in one call, and then runs their hooks. A call
    # ends at each multiple of this many steps, where the callback must see the agent as it is.
    pause_every: int | None = 1
    # What its state is called in a checkpoint; by default, the name of its class.
    state_name: str | None = None

    def on_train_begin(self, trainer: "Trainer[Any]") -> None:
        """Before the first update of each `train` call."""

    def on_update(self, trainer: "Trainer[Any]", metrics: dict[str, float]) -> None:
        """After each `train_on_batch`. Numbers added to `metrics` are logged."""

    def on_evaluation(self, trainer: "Trainer[Any]", result: "EvaluationResult") -> None:
        """After each periodic evaluation."""

    def on_settled(self, trainer: "Trainer[Any]", metrics: dict[str, float]) -> None:
        """After an update, its evaluation and all their hooks: the moment to log or save."""

    def on_log(self, trainer: "Trainer[Any]", table: str, row: dict[str, float]) -> None:
        """For each row of "metrics", "evaluations" or "episodes", as in that table's CSV file."""

    def on_train_finished(self, trainer: "Trainer[Any]") -> None:
        """After the last update and evaluation, unless training failed."""

    def on_train_error(self, trainer: "Trainer[Any]", error: BaseException) -> None:
        """If training failed or was interrupted, before `error` is raised."""

    def on_train_end(self, trainer: "Trainer[Any]") -> None:
        """Last of all, even if training failed: the moment to clean up."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes back what `state_dict` gave."""


def callback_list(callbacks: Any) -> list[Callback]:
    """From several callbacks, one, or `None`."""
    if not isinstance(callbacks, Iterable):
        callbacks = [] if callbacks is None else [callbacks]
    found = list(callbacks)
    for callback in found:
        if not isinstance(callback, Callback):
            raise UsageError(f"A callback must be a tfrl.Callback instance, got {callback!r}.")
    return found


class StopAtReturn(Callback):
    """Stops once the score is good enough, and any `cost_limits` are surely kept.

    Args:
        target: The score that an evaluation must reach, in the measure of `best_by`.
        window: In a run without evaluations, the mean of this many training episodes counts.

    Examples:
        >>> run = tfrl.train("ppo", "CartPole-v1", callbacks=[tfrl.StopAtReturn(25, window=10)])
    """

    changes_weights, pause_every = False, None

    def __init__(self, target: float, *, window: int = 100) -> None:
        if math.isnan(target):
            raise UsageError("The return to stop at must be a number, got nan.")
        if window < 1:
            raise UsageError(f"window must be at least 1, got {window}.")
        self.target, self.window = target, window

    def on_update(self, trainer: "Trainer[Any]", metrics: dict[str, float]) -> None:
        if trainer.evaluator is None and len(trainer.episodes) >= self.window:
            limits, episodes = cost_limits_of(trainer.agent), trainer.episodes
            costs = {key: episodes.info[key][-self.window :] for key in limits}
            if CostReport.of_episodes(limits, costs).is_sure:
                self._check(trainer, episodes.recent_return(self.window))

    def on_evaluation(self, trainer: "Trainer[Any]", result: "EvaluationResult") -> None:
        if result.cost_report.is_sure:
            self._check(trainer, trainer.last_score)

    def _check(self, trainer: "Trainer[Any]", mean: float | None) -> None:
        criterion = trainer.criterion
        if mean is not None and criterion.sign * mean >= criterion.sign * self.target:
            trainer.stop(f"the {criterion.name} reached {mean:.6g}")


class StopOnPlateau(Callback):
    """Stops once evaluations no longer improve. Coming closer to `cost_limits` counts first.

    Args:
        patience: Evaluations in a row that may bring no gain.
        min_delta: A gain is more than this above the best.

    Examples:
        >>> callbacks = [tfrl.StopOnPlateau(5, min_delta=1.0)]
    """

    changes_weights, pause_every, state_name = False, None, "plateau"

    def __init__(self, patience: int, *, min_delta: float = 0.0) -> None:
        if patience < 1:
            raise UsageError(f"patience must be at least 1, got {patience}.")
        self.patience, self.min_delta = patience, min_delta
        self._best, self._waited, self._best_by = -math.inf, 0, "return"
        self._rank: tuple[float, bool] | None = None

    def on_train_begin(self, trainer: "Trainer[Any]") -> None:
        if trainer.evaluator is None:
            raise UsageError("Stopping on a plateau needs evaluations. Set eval_every.")
        if self._best_by != trainer.criterion.text:
            self._best, self._waited, self._best_by = -math.inf, 0, trainer.criterion.text

    def on_evaluation(self, trainer: "Trainer[Any]", result: "EvaluationResult") -> None:
        self._waited += 1
        score = trainer.criterion.sign * trainer.criterion.score(result.means())
        rank = result.cost_report.rank
        if (rank, score) > (self._rank or rank, self._best + self.min_delta):
            self._rank, self._best, self._waited = rank, score, 0
        if self._waited >= self.patience:
            trainer.stop(f"{self.patience} evaluations brought no improvement")

    def state_dict(self) -> dict[str, Any]:
        own = {"best": self._best, "waited": self._waited, "best_by": self._best_by}
        return own | {"rank": self._rank}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best, self._waited = state["best"], state["waited"]
        self._best_by = state.get("best_by", "return")
        self._rank = tuple(state["rank"]) if state.get("rank") else None


class TimeBudget(Callback):
    """Stops after a time. A resumed run gets a new budget.

    Args:
        seconds: Of training.

    Examples:
        >>> run = tfrl.train("ppo", "CartPole-v1", callbacks=[tfrl.TimeBudget(0.5)])
    """

    changes_weights, pause_every = False, None

    def __init__(self, seconds: float) -> None:
        if not seconds > 0:
            raise UsageError(f"A time budget must be above 0 seconds, got {seconds}.")
        self.seconds = seconds

    def on_train_begin(self, trainer: "Trainer[Any]") -> None:
        self._deadline = trainer.seconds + self.seconds

    def on_update(self, trainer: "Trainer[Any]", metrics: dict[str, float]) -> None:
        if trainer.seconds >= self._deadline:
            trainer.stop(f"the time budget of {self.seconds:g} s is spent")
