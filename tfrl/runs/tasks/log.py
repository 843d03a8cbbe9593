"""Learning from a log. An environment, if there is one, is only evaluated in."""

import functools
import logging
from typing import Any

from tfrl.agents.base import Agent
from tfrl.configs.encode import read_encode
from tfrl.configs.ope import OpeConfig
from tfrl.envs.make import evaluation_envs
from tfrl.estimators.agent_policy import ModelPolicy
from tfrl.estimators.diagnostics import MIN_EPISODES
from tfrl.estimators.estimate import estimate
from tfrl.estimators.held_out import HeldOutEvaluator, HeldOutSelection
from tfrl.estimators.judgement import FinalJudgement, compare_played
from tfrl.estimators.result import OpeResult
from tfrl.estimators.suspects import find_leaks, suspect_warnings
from tfrl.estimators.unseen import judge_unseen
from tfrl.logs import Log
from tfrl.logs.log import fingerprint
from tfrl.logs.matching import fitting_part
from tfrl.logs.spaces import in_listed_order, recorded_spaces, spaces_for
from tfrl.runs.learned_rows import remember_rows
from tfrl.runs.tasks.base import Judge, Task
from tfrl.runs.tasks.reading import read_training_log, with_reading
from tfrl.spaces.description import Spaces
from tfrl.training.evaluation import Evaluator
from tfrl.training.log_collector import LogCollector, LogSteps
from tfrl.training.rescoring import Rescoring
from tfrl.training.trainer import highest_return

_log = logging.getLogger("tfrl")


class LogTask(Task):
    def open(self, earlier: Spaces | None) -> Spaces:
        plan, dataset = self.plan, self.plan.datasets["log"]
        self._log = read_training_log(
            dataset.source,
            dataset.reading,
            cloning=plan.settings.imitates,
            earlier=self._earlier,
            step_info=plan.settings.step_info,
        )
        self._earlier_fingerprint = dataset.fingerprint
        self.identify("log", fingerprint(self._log))
        # A resumed run may have accepted a change at an earlier time.
        if earlier and earlier.features and (dataset.fingerprint or dataset.accepts_change):
            self._log = fitting_part(self._log, earlier)
        for warning in suspect_warnings(self._log, find_leaks(self._log)):
            _log.warning("%s", warning)
        self._envs = None
        if plan.env is not None:
            count, seed = plan.run.eval_episodes, self.evaluation_seed
            options = plan.env_options() | {"encode": self._encode(earlier)}
            self._envs = evaluation_envs(self.cleanup, plan.env, count, seed, **options)
        known = self._envs.spaces if self._envs else earlier
        self._training = self._log = in_listed_order(self._log, known or recorded_spaces(self._log))
        self._held_out: Log | None = None
        needs_held_out = self._envs is None or plan.settings.imitates
        if plan.run.eval_every and dataset.reading.held_out and needs_held_out:
            self._hold_out(dataset.reading.held_out)
        if earlier and earlier.features:
            spaces = with_reading(earlier, self._log)
        else:
            spaces = spaces_for(self._log, parametric=plan.settings.scores_candidates, known=known)
            spaces = spaces.encoded(plan.settings.encode)
            self.require_same(earlier, spaces)
        self.learner_options["source"] = LogSteps(self._training, spaces, plan.settings)
        return spaces

    def collector(self, learner: Agent[Any, Any]) -> LogCollector:
        held_out = len(self._log) - len(self._training)
        self._earlier_logs = remember_rows(learner, "log", self._log, held_out)
        return LogCollector(learner)

    def judge(self, learner: Agent[Any, Any]) -> Judge:
        run, played = self.plan.run, None
        if self._envs is not None and run.eval_every:
            seed = self.evaluation_seed
            played = Evaluator(learner, self._envs, episodes=run.eval_episodes, seed=seed)
        judge = functools.partial(self._judge_played if played else self._judge_held_out, learner)
        # Cloning an expert is not meant to beat it.
        is_judged = self.plan.datasets["log"].setting == "data"
        final = [FinalJudgement(judge, reuses_episodes=not played)] if is_judged else []
        if self._held_out is None:
            return Judge(played, callbacks=final)
        evaluator = HeldOutEvaluator(learner, self._log, self._held_out, played)
        selection = HeldOutSelection(evaluator, getattr(learner.config, "stop_after", None))
        is_best = highest_return if played else selection.is_best
        now = self.plan.datasets["log"].fingerprint
        rescoring = Rescoring(now, scored_on=self._earlier_fingerprint or now, selection=selection)
        return Judge(evaluator, is_best, [rescoring, selection, *final])

    def _judge_held_out(self, learner: Agent[Any, Any], config: OpeConfig) -> OpeResult:
        assert self._held_out is not None
        policy = ModelPolicy(learner.model, self._log)
        judge = functools.partial(estimate, policy=policy, config=config, whole=self._log)
        learned = [(log, learner.spaces) for log in self._earlier_logs]
        return judge_unseen(judge, self._log, learned, held_out=(self._held_out, learner.spaces))

    def _judge_played(self, learner: Agent[Any, Any], config: OpeConfig) -> OpeResult:
        """Plays other episodes than those that picked the best policy."""
        assert self._envs is not None
        seen = self.plan.run.eval_episodes
        count, seed = max(seen, MIN_EPISODES), self.evaluation_seed + seen
        played = Evaluator(learner, self._envs, episodes=count, seed=seed)()
        return compare_played(played, self._log, config)

    def _encode(self, earlier: Spaces | None) -> dict[str, str]:
        """The setting, over the choices of the earlier run or else of the logging policy."""
        logged = (self._log.schema.spaces or {}).get("encode", {})
        return read_encode(earlier.encode if earlier else logged) | self.plan.settings.encode  # type: ignore[no-any-return]

    def _hold_out(self, share: float) -> None:
        if self._log.num_episodes > 1:
            self._training, self._held_out = self._log.split(share, seed=self.plan.seed)
            _log.info("Holding out %s episodes.", f"{self._held_out.num_episodes:,}")
        else:
            _log.warning("The log has one episode, so none is held out and nothing is estimated.")
