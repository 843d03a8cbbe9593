"""Learning in a PettingZoo game."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from tfrl.agents.ppo import PPO
from tfrl.configs.team import CUSTOM
from tfrl.envs.copies import UnpicklableError
from tfrl.envs.make import MAX_EVALUATION_ENVS
from tfrl.envs.state.parts import Game
from tfrl.errors import UsageError, import_user_code
from tfrl.multiagent.central_critic import MAPPO
from tfrl.multiagent.collector import GameCollector
from tfrl.multiagent.evaluation import GameEvaluator
from tfrl.multiagent.games import Games
from tfrl.multiagent.making import faithful_game_copy
from tfrl.multiagent.pool import Pool
from tfrl.multiagent.roster import Lineup
from tfrl.multiagent.team import Team
from tfrl.runs.plan import Plan
from tfrl.runs.tasks.base import Judge, Task
from tfrl.training.rollouts import environment_seed


class GameTask(Task):
    @staticmethod
    def stored_spaces(description: Mapping[str, Any]) -> Lineup:
        if "policies" not in description["spaces"]:
            raise UsageError("A run in a game can only start from another run in a game.")
        return Lineup.from_dict(description["spaces"])

    @staticmethod
    def learner_class(plan: Plan, spaces: Lineup) -> Any:
        agent_class, run = plan.algorithm.agent_class(), plan.run
        if spaces.roster.state:
            agent_class = MAPPO if agent_class is PPO else agent_class
            agent_class = functools.partial(agent_class, state=spaces.roster.state)
        has_opponent = run.opponent is not None
        return functools.partial(
            Team, agent_class=agent_class, frozen=run.frozen, played_by_opponent=has_opponent
        )

    def open(self, earlier: Lineup | None) -> Lineup:
        plan, run = self.plan, self.plan.run
        _refuse_unsupported(plan)
        self._options = plan.env_options() | {"encode": plan.settings.encode}
        self._eval_game = self._evaluation_source()
        count, seed = plan.settings.num_envs, environment_seed(plan.seed)
        learning = {"central": run.central_critic, "step_info": plan.settings.step_info}
        games = Games(plan.env, count, seed, **learning, **self._options)
        self._games = self.cleanup.enter_context(games)
        if earlier is not None:
            earlier.roster.require_same(games.roster, f"the run {self._earlier}")
        lineup = self._lineup(earlier)
        measures = [f"return_{name}" for name in lineup.policies if len(lineup.policies) > 1]
        self.findings |= {"wrappers": games.wrapper_names, "plotted": [*measures, "win"]}
        return lineup

    def collector(self, learner: Team) -> GameCollector:
        run = self.plan.run
        self._pool = Pool(learner, run) if run.self_play else None
        return GameCollector(learner, self._games, self.plan.code.get("opponent"), self._pool)

    def judge(self, learner: Team) -> Judge:
        plan, pool, seed = self.plan, self._pool, self.evaluation_seed
        callbacks = [pool] if pool else []
        if self._eval_game is None:
            return Judge(callbacks=callbacks)
        is_given = plan.eval_env is not None and plan.eval_env is not plan.env
        options = {"encode": plan.settings.encode} if is_given else self._options
        is_alone = is_given and isinstance(self._eval_game, Game)
        count = 1 if is_alone else min(plan.run.eval_episodes, MAX_EVALUATION_ENVS)
        games = self.cleanup.enter_context(Games(self._eval_game, count, seed, **options))
        if {*map(id, games.envs.objects)} & {*map(id, self._games.envs.objects)}:
            raise UsageError("Evaluation would reset the game that trains. Give it a new one.")
        opponent = plan.code.get("opponent")
        episodes = plan.run.eval_episodes
        evaluator = GameEvaluator(learner, games, opponent=opponent, episodes=episodes, seed=seed)
        return Judge(pool.rated(evaluator, games, seed) if pool else evaluator, callbacks=callbacks)

    def _lineup(self, earlier: Lineup | None) -> Lineup:
        plan, roster = self.plan, self._games.roster
        policies = plan.code.get("policies", plan.run.policies)
        if policies == CUSTOM:
            if earlier is None:
                raise UsageError("Give policies as a function, or as module:function.")
            return Lineup(roster, earlier.policies)
        if isinstance(policies, str) and ":" in policies:
            policies = import_user_code(policies, "function for policies")
        lineup = Lineup.of(roster, policies)
        is_resumed = self._earlier and str(self._earlier.path) != plan.init_from
        if earlier and is_resumed and earlier.policies != lineup.policies:
            raise UsageError("Resuming cannot change the agents' policies. Leave policies out.")
        return lineup

    def _evaluation_source(self) -> Any:
        """What to evaluate in, if anything. An instance is copied before training touches it."""
        plan = self.plan
        if not plan.run.eval_every:
            return None
        if plan.eval_env is not None and plan.eval_env is not plan.env:
            return plan.eval_env
        try:
            return faithful_game_copy(plan.env) if isinstance(plan.env, Game) else plan.env
        except UnpicklableError:
            message = "No evaluations: the game cannot be copied. Give eval_env."
            logging.getLogger("tfrl").warning(message)
            return None


def _refuse_unsupported(plan: Plan) -> None:
    name, run = plan.algorithm.name, plan.run
    if plan.datasets:
        remedy = "Leave out prefill." if "prefill" in plan.datasets else "Use ppo, a2c or dqn."
        raise UsageError(f"In a game, {name} takes no logs or demonstrations. {remedy}")
    if run.num_workers:
        raise UsageError("A game does not run on Ray's num_workers. Use env_backend=async.")
    if getattr(plan.settings, "hindsight", False):
        raise UsageError("hindsight does not work in a game. Leave it out.")
    if run.central_critic:
        agent_class = plan.algorithm.agent_class()
        if agent_class is not PPO and not issubclass(agent_class, MAPPO):
            raise UsageError(
                f"central_critic needs ppo or a subclass of {MAPPO.__module__}.MAPPO, got {name}."
            )
        if plan.settings.encode:
            raise UsageError("central_critic reads observations as they are. Leave out encode.")
