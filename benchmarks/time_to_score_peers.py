"""One peer's run for time_to_score.py. It runs in the peers' environment, and imports no other."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.time_to_score_tasks import EPISODES, TASKS

Policy = Callable[[np.ndarray], np.ndarray]
_RLTOOLS_STEPS = 100_000


class Judge:
    """Plays the episodes that start from `first_seed` on, side by side, and notes each score."""

    def __init__(self, task: str, first_seed: int, notes: Path) -> None:
        self._task, self._first_seed, self._notes = TASKS[task], first_seed, notes
        self._envs, self._evaluated = [gym.make(task) for _ in range(EPISODES)], 0

    def is_reached(self, policy: Policy, steps: int) -> bool:
        """Evaluates if that is due."""
        if (due := steps // self._task.eval_every) == self._evaluated:
            return False
        self._evaluated, score = due, self._mean_return(policy)
        with self._notes.open("a", encoding="utf-8") as file:
            print(json.dumps([steps, score]), file=file)
        return score >= self._task.score

    def _mean_return(self, policy: Policy) -> float:
        seeded = enumerate(self._envs, self._first_seed)
        observations = np.array([env.reset(seed=seed)[0] for seed, env in seeded])
        total, active = 0.0, set(range(EPISODES))
        while active:
            actions = policy(observations)  # All rows, or JAX would compile for each number.
            for i in sorted(active):
                observations[i], reward, terminated, truncated, _ = self._envs[i].step(actions[i])
                total += float(reward)
                if terminated or truncated:
                    active.remove(i)
        return total / EPISODES


def run_stable_baselines(library: str, algorithm: str, task: str, seed: int, judge: Judge) -> None:
    import stable_baselines3 as algorithms
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    relu: Any = torch.nn.ReLU
    if library == "sbx":
        import sbx as algorithms
        from flax.linen import relu
    if library == "sbx" or algorithm == "ppo":
        torch.set_num_threads(1)  # Small products, or idle threads that would spin against XLA's.
    settings = dict(TASKS[task].zoo[algorithm])
    steps, env = settings.pop("steps"), make_vec_env(task, settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    if "activation_fn" in settings.get("policy_kwargs", {}):
        settings["policy_kwargs"] = settings["policy_kwargs"] | {"activation_fn": relu}
    kind = getattr(algorithms, "CrossQ" if algorithm == "crossq" else algorithm.upper())
    model = kind("MlpPolicy", env, seed=seed, device="cpu", **settings)

    def policy(observations: np.ndarray) -> np.ndarray:
        seen = env.normalize_obs(observations) if isinstance(env, VecNormalize) else observations
        return model.predict(seen, deterministic=True)[0]

    class Evaluation(BaseCallback):
        is_reached = False

        def _on_rollout_start(self) -> None:  # That is, after each update.
            self.is_reached = judge.is_reached(policy, model.num_timesteps)

        def _on_step(self) -> bool:
            return not self.is_reached

    model.learn(steps, callback=Evaluation())


def run_rltools(task: str, seed: int, judge: Judge) -> None:
    import rltools

    space, unit = gym.make(task).action_space, np.float32(1)
    module = rltools.SAC(
        lambda: gym.wrappers.RescaleAction(gym.make(task), -unit, unit),
        enable_evaluation=False,
        STEP_LIMIT=_RLTOOLS_STEPS,
    )
    state = module.State(seed)

    def policy(observations: np.ndarray) -> np.ndarray:
        scaled = np.array([state.action(row) for row in np.float32(observations)])
        return space.low + (scaled.clip(-1, 1) + 1) / 2 * (space.high - space.low)

    for steps in range(1, _RLTOOLS_STEPS + 1):
        state.step()
        if judge.is_reached(policy, steps):
            return


def main() -> None:
    library, algorithm, task, seed, first_seed, notes = sys.argv[1:]
    judge = Judge(task, int(first_seed), Path(notes))
    if library == "rltools":
        run_rltools(task, int(seed), judge)
    else:
        run_stable_baselines(library, algorithm, task, int(seed), judge)


if __name__ == "__main__":
    main()
