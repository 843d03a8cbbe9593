"""The interface between `build` and what a run learns from."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfrl.envs.vector import Envs
from tfrl.runs.directory import RunDirectory
from tfrl.runs.plan import Plan
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import require_same_preprocessing
from tfrl.training.callbacks import Callback
from tfrl.training.collector import Collector
from tfrl.training.evaluation import EvaluationResult
from tfrl.training.rollouts import evaluation_seed
from tfrl.training.trainer import Selection, highest_return


class Judge(NamedTuple):
    """How a run is scored and which policy counts as its best; see `Trainer`."""

    evaluator: Callable[[], EvaluationResult] | None = None
    is_best: Selection = highest_return
    callbacks: Sequence[Callback] = ()
    evaluate_first: bool = False


class Task:
    """Opens a plan's environments and reads its data. Subclasses write the last three methods.

    Args:
        cleanup: Closes what the task opens.
        earlier: The run that is resumed or started from. Its view of the data stays in force.

    Attributes:
        plan: With the fingerprints of the data that was read.
        spaces: The learner's first argument.
        learner_options: Its further arguments.
        findings: What opening showed, for the run's description.
    """

    def __init__(
        self, plan: Plan, cleanup: contextlib.ExitStack, earlier: RunDirectory | None
    ) -> None:
        self.plan, self.cleanup, self._earlier = plan, cleanup, earlier
        self.learner_options: dict[str, Any] = {}
        self.findings: dict[str, Any] = {}
        self.evaluation_seed = evaluation_seed(plan.seed)
        stored = earlier and self.stored_spaces(earlier.description(kind=None))
        self.spaces = self.open(stored)

    @staticmethod
    def stored_spaces(description: Mapping[str, Any]) -> Any:
        return Spaces.from_dict(description["spaces"])

    @staticmethod
    def learner_class(plan: Plan, spaces: Any) -> Any:
        """What is called with the spaces, the seed and the settings."""
        return plan.algorithm.agent_class()

    def identify(self, kind: str, fingerprint: str) -> None:
        """Puts the fingerprint of a dataset into the plan, after checking it against any there."""
        datasets = {**self.plan.datasets, kind: self.plan.datasets[kind].identified(fingerprint)}
        self.plan = self.plan.replace(datasets=datasets)

    def require_same(self, earlier: Spaces | None, spaces: Spaces) -> None:
        """Refuses `spaces` that the earlier run's weights were not made for."""
        if earlier is not None:
            earlier.require_same(spaces, f"the run {self._earlier}", "this environment")
            require_same_preprocessing(earlier, spaces, str(self._earlier))

    def open(self, earlier: Any) -> Any:
        """Returns the spaces. `earlier` are those of the earlier run, if there is one."""
        raise NotImplementedError

    def collector(self, learner: Any) -> Collector | Envs:
        raise NotImplementedError

    def judge(self, learner: Any) -> Judge:
        raise NotImplementedError
