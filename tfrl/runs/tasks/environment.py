"""Learning in an environment, perhaps with demonstrations to imitate or a log to draw on."""

import logging
from typing import Any

import gymnasium

from tfrl.agents.base import Agent
from tfrl.envs.copies import UnpicklableError, faithful_copy
from tfrl.envs.make import evaluation_envs, is_built, make_env
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError
from tfrl.logs.demonstrations import learnable_steps
from tfrl.logs.log import fingerprint
from tfrl.replay.prefill import PrefilledSource
from tfrl.runs.learned_rows import remember_rows
from tfrl.runs.tasks.base import Judge, Task
from tfrl.runs.tasks.reading import read_expert, read_prefill
from tfrl.spaces.description import Spaces
from tfrl.training.collector import Collector
from tfrl.training.evaluation import Evaluator
from tfrl.training.rollouts import environment_seed


class EnvironmentTask(Task):
    def open(self, earlier: Spaces | None) -> Spaces:
        plan = self.plan
        self._eval_env, self._eval_options = self._evaluation_source()
        self._envs = self.open_envs()
        spaces = self._envs.spaces.encoded(plan.settings.encode)
        self._logs = {}
        if demos := plan.datasets.get("demos"):
            expert = read_expert(demos.source, demos.reading, self._time_limit())
            self.identify("demos", fingerprint(expert))
            self._logs["demos"] = self.learner_options["demos"] = expert
        if prefill := plan.datasets.get("prefill"):
            settings = plan.settings
            self._logs["prefill"] = log = read_prefill(
                prefill.source, prefill.reading, self._time_limit(), step_info=settings.step_info
            )
            self.identify("prefill", fingerprint(log))
            logged = learnable_steps(log, spaces, settings.gamma, step_info=settings.step_info)
            self.learner_options["source"] = PrefilledSource(logged)
        self.findings["wrappers"] = list(self._envs.wrapper_names)
        self.require_same(earlier, self._envs.spaces)
        return spaces

    def open_envs(self) -> Envs:
        plan = self.plan
        envs = make_env(
            plan.env,
            # With workers, one environment here only shows its spaces.
            num_envs=None if plan.run.num_workers else plan.settings.num_envs,
            seed=environment_seed(plan.seed),
            encode=plan.settings.encode,
            **plan.env_options(),
        )
        if not is_built(plan.env):
            self.cleanup.enter_context(envs)
        return envs

    def collector(self, learner: Agent[Any, Any]) -> Collector | Envs:
        plan = self.plan
        for role, log in self._logs.items():
            remember_rows(learner, role, log)
        if not plan.run.num_workers:
            return self._envs
        from tfrl.remote.collectors import remote_collector

        workers = remote_collector(learner, plan.env, plan.run, plan.env_options())
        return self.cleanup.enter_context(workers)

    def judge(self, learner: Agent[Any, Any]) -> Judge:
        plan, seed = self.plan, self.evaluation_seed
        if self._eval_env is None:
            return Judge()
        count = plan.run.eval_episodes
        options = self._eval_options | {"encode": learner.spaces.encode}
        envs = evaluation_envs(self.cleanup, self._eval_env, count, seed, **options)
        if isinstance(plan.env, Envs) and plan.eval_env is None:
            envs.load_changes(plan.env.changes_state())
        return Judge(Evaluator(learner, envs, episodes=count, seed=seed))

    def _evaluation_source(self) -> tuple[Any, dict[str, Any]]:
        """What to evaluate in, if anything, and its options. Copied before training touches it."""
        plan = self.plan
        if not plan.run.eval_every:
            return None, {}
        if plan.eval_env is not None and plan.eval_env is not plan.env:
            return plan.eval_env, {}
        env, options = plan.env, plan.env_options() if plan.eval_env is None else {}
        if isinstance(env, Envs) and env.recipe:
            env, options = env.recipe
        try:
            return faithful_copy(env, plan.settings.encode) if is_built(env) else env, options
        except UsageError as error:
            if plan.eval_env is not None:
                # It was asked for in both roles, so each evaluation restarts the training episodes.
                return plan.eval_env, {}
            if not isinstance(error, UnpicklableError):
                raise UsageError(f"{error} Or give eval_env, or set eval_every=0.") from None
            message = "No evaluations: the environment cannot be copied. Give eval_env."
            logging.getLogger("tfrl").warning(message)
            return None, {}

    def _time_limit(self) -> int | None:
        env = self.plan.env
        if in_process := getattr(self._envs, "envs", None):
            spec = in_process[0].spec
        elif isinstance(env, str):
            spec = gymnasium.registry.get(env.rpartition(":")[2])
        else:
            spec = getattr(env, "spec", None)
        given = self.plan.run.env_kwargs.get("max_episode_steps")
        limit = given or (spec and spec.max_episode_steps)
        return int(limit) if limit and limit > 0 else None
