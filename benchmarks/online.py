"""Measures `tfrl.Online`: its scores beside `tfrl.train`'s, the time of `ask`, and the bandit.

python -m benchmarks.online scores
python -m benchmarks.online latency
python -m benchmarks.online bandit     # needs scikit-learn and vowpalwabbit
"""

import argparse
import heapq
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import tfrl
from tfrl.programs import cache

TASKS = {"sac": ("Pendulum-v1", 5_000), "dqn": ("CartPole-v1", 50_000)}
OPEN_EPISODES, LONGEST_DELAY = 8, 50
DATA_SETS = ("iris", "wine", "breast_cancer", "digits", "clicks")


def drive(
    learner: Any, env_id: str, steps: int, seed: int, pause: float = 0.0, delay: int = LONGEST_DELAY
) -> np.ndarray:
    """Steps the open episodes in a random order, and tells each outcome up to `delay` steps late.

    Returns the seconds that each `ask` took. `pause` is the system's own time for a step.
    """
    rng = np.random.default_rng(seed)
    envs = [gymnasium.make(env_id) for _ in range(OPEN_EPISODES)]
    observations = [env.reset(seed=int(rng.integers(2**30)))[0] for env in envs]
    names = itertools.count()
    episodes, due, seconds = [next(names) for _ in envs], list[Any](), np.zeros(steps)
    for step, place in enumerate(rng.integers(len(envs), size=steps).tolist()):
        started = time.perf_counter()
        decision = learner.ask(observations[place], episode_id=episodes[place])
        seconds[step] = time.perf_counter() - started
        observations[place], reward, terminated, truncated, _ = envs[place].step(decision.action)
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        if terminated or truncated:
            outcome["next_observation"] = observations[place]
            observations[place], episodes[place] = envs[place].reset()[0], next(names)
        heapq.heappush(due, (step + rng.integers(delay + 1), decision.id, outcome))
        while due and (due[0][0] <= step or step == steps - 1):
            _, decision_id, outcome = heapq.heappop(due)
            learner.tell(decision_id, **outcome)
        if pause:
            time.sleep(pause)
    return seconds


def open_learner(algo: str, **settings: Any) -> Any:
    env = gymnasium.make(TASKS[algo][0])
    return tfrl.Online(algo, env.observation_space, env.action_space, **settings)


def scores(algo: str, seeds: range, settings: dict[str, Any]) -> None:
    """The last policy's mean return in 20 episodes, with the defaults and no preset."""
    env_id, steps = TASKS[algo]
    found: dict[str, list[float]] = {"tfrl.train": [], "tfrl.Online": []}
    for seed in seeds:
        options = {"steps": steps, "seed": seed} | settings
        run = tfrl.train(algo, env_id, preset="none", progress=False, **options)
        with open_learner(algo, **options) as learner:
            drive(learner, env_id, options["steps"], seed)
        for own, agent in zip(found.values(), (run.agent, learner.agent), strict=True):
            own.append(round(tfrl.evaluate(agent, env_id, episodes=20, seed=1000).mean, 1))
    for name, own in found.items():
        print(f"{algo} on {env_id}, {name}: median {np.median(own):.1f} of {own}", flush=True)


def latency(algo: str, settings: dict[str, Any], steps: int = 3000) -> None:
    """`ask` while updates run, after the first has been compiled."""
    env_id = TASKS[algo][0]
    observation = gymnasium.make(env_id).reset(seed=0)[0]
    for has_journal in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            options = {
                "run_dir": folder if has_journal else None,
                "learning_starts": 100,
            } | settings
            with open_learner(algo, **options) as learner:
                policy = tfrl.Policy.from_agent(learner.agent)
                drive(learner, env_id, 500, 0)
                time.sleep(0.2)
                for pause in (0.0, 0.001):
                    alone = np.median(_times(lambda: policy.action_value(observation), pause))  # noqa: B023
                    updates = learner.agent.updates
                    asked = drive(learner, env_id, steps, 1, pause) * 1e6
                    median, tail = np.percentile(asked, [50, 99])
                    print(
                        f"{algo}, journal {has_journal}, pause {pause * 1000:g} ms: ask takes "
                        f"{median:.0f} us, 99% {tail:.0f} us, longest {asked.max():.0f} us, in "
                        f"{learner.agent.updates - updates} updates; Policy.action_value "
                        f"{alone * 1e6:.0f} us; 99% is {tail / alone / 1e6:.1f} times that",
                        flush=True,
                    )
                    time.sleep(0.2)


def _times(function: Callable[[], Any], pause: float) -> list[float]:
    times = []
    for _ in range(500):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
        if pause:
            time.sleep(pause)
    return times


def bandit_task(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of features in a random order, and what each action would earn in each.

    Naming a row's class earns 1. In "clicks", which is made up, rewards are rare and noisy.
    """
    rng = np.random.default_rng(seed)
    if name == "clicks":
        features = rng.normal(size=(5000, 8))
        logits = features @ rng.normal(0, 0.3, (8, 5)) + rng.normal(-2.5, 0.3, 5)
        return features, 1.0 * (rng.logistic(size=logits.shape) < logits)
    from sklearn import datasets

    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    rows = rng.permutation(len(labels))
    return features[rows], np.eye(labels.max() + 1)[labels[rows]]


def play_tfrl(features: np.ndarray, rewards: np.ndarray, seed: int, settings: Any) -> float:
    """The mean reward of one pass over the rows."""
    observations = gymnasium.spaces.Box(-np.inf, np.inf, features.shape[1:])
    actions, total = gymnasium.spaces.Discrete(rewards.shape[1]), 0.0
    with tfrl.Online("bandit", observations, actions, seed=seed, **settings) as learner:
        for row, earned in zip(features, rewards, strict=True):
            decision = learner.ask(row)
            total += (reward := earned[decision.action])
            learner.tell(decision.id, reward)
    return total / len(rewards)


def play_vowpal_wabbit(
    features: np.ndarray, rewards: np.ndarray, seed: int, wrong_cost: float
) -> float:
    """The same with SquareCB's defaults. An action costs `wrong_cost` less its reward."""
    import vowpalwabbit

    rng, total = np.random.default_rng(seed), 0.0
    learner = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q sa --quiet")
    actions = [f"|a action{number}" for number in range(rewards.shape[1])]
    for row, earned in zip(features, rewards, strict=True):
        shared = "shared |s " + " ".join(f"x{index}:{value:g}" for index, value in enumerate(row))
        chances = np.array(learner.predict([shared, *actions]))
        action = rng.choice(len(actions), p=chances / chances.sum())
        total += (reward := earned[action])
        told = [*actions]
        told[action] = f"0:{wrong_cost - reward}:{chances[action]} {actions[action]}"
        learner.learn([shared, *told])
    learner.finish()
    return total / len(rewards)


def bandit(seeds: range, settings: dict[str, Any]) -> None:
    """tfrl gets raw features. Vowpal Wabbit also gets them standardised by the whole set."""

    def report(who: str, means: list[float]) -> None:
        print(f"{name}, {who}: {np.mean(means):.3f} of {np.round(means, 3).tolist()}", flush=True)

    for name in DATA_SETS:
        raw = [(*bandit_task(name, seed), seed) for seed in seeds]
        scaled = [((x - x.mean(0)) / np.maximum(x.std(0), 1e-9), *rest) for x, *rest in raw]
        report("tfrl", [play_tfrl(*task, settings) for task in raw])
        for kind, tasks in (("raw", raw), ("standardised", scaled)):
            for cost in (0, 1):
                means = [play_vowpal_wabbit(*task, cost) for task in tasks]
                report(f"Vowpal Wabbit, {kind}, costs {cost - 1} and {cost}", means)


def main() -> None:
    cache.turn_on()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("scores", "latency", "bandit"))
    parser.add_argument("--algorithms", default=",".join(TASKS))
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--settings", type=json.loads, default={}, help="as JSON")
    flags = parser.parse_args()
    seeds = range(flags.first_seed, flags.first_seed + flags.seeds)
    if flags.what == "bandit":
        return bandit(seeds, flags.settings)
    for algo in flags.algorithms.split(","):
        if flags.what == "scores":
            scores(algo, seeds, flags.settings)
        else:
            latency(algo, flags.settings)


if __name__ == "__main__":
    main()
