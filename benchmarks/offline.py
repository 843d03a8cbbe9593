"""Trains from logs alone, then scores the best and the last checkpoint in the environment.

python benchmarks/offline.py [--cases=acrobot,hopper-iql] [--seeds=0,1,2]

Held-out episodes pick the best checkpoint; the environment is used only for the final scores, on
100 episodes seeded from 10000 on. The Pendulum log is made here, by a briefly trained, noisy TD3,
and so is the Hopper log.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import tfrl

CASES = {
    "acrobot": ("cql", "acrobot_log.csv", "Acrobot-v1", {"updates": 30_000}),
    "cartpole": (
        "parametric_dqn",
        "cartpole_parametric.json.bz2",
        "CartPole-v1",
        {"updates": 30_000},
    ),
    "acrobot-iql": ("iql", "acrobot_log.csv", "Acrobot-v1", {"updates": 30_000}),
    **{f"hopper-{name}": (name, None, "Hopper-v5", {}) for name in ("iql", "td3_bc", "bc")},
    "pendulum": (
        "td3_bc",
        None,
        "Pendulum-v1",
        {"updates": 10_000, "hidden": (64, 64), "learning_rate": 1e-3, "gamma": 0.98},
    ),
}


def pendulum_log(folder: Path) -> Path:
    options = {"hidden": (64, 64), "gamma": 0.98, "noise_std": 0.4, "preset": "none"}
    agent = tfrl.train("td3", "Pendulum-v1", steps=6000, seed=100, progress=False, **options).agent
    path = folder / "pendulum.parquet"
    noisy = tfrl.evaluate(agent, "Pendulum-v1", episodes=100, seed=0, deterministic=False, log=path)
    calm = tfrl.evaluate(agent, "Pendulum-v1", episodes=100, seed=10_000)
    print(f"The logging policy scores {noisy.mean:.1f}, and {calm.mean:.1f} without its noise.")
    return path


def hopper_log(folder: Path) -> Path:
    """200,000 steps, a fifth from each of five policies along a run of PPO, with their noise."""

    class Logger(tfrl.Callback):
        def on_update(self, trainer: tfrl.Trainer, metrics: dict[str, float]) -> None:
            if trainer.is_due(50_000):
                play(trainer.agent)

    def play(agent: tfrl.Agent) -> None:
        length = tfrl.evaluate(agent, "Hopper-v5", deterministic=False).lengths.mean()
        options = {"episodes": round(40_000 / length), "seed": agent.steps, "deterministic": False}
        result = tfrl.evaluate(agent, "Hopper-v5", log=path / f"{agent.steps}.parquet", **options)
        print(f"Logged {result.lengths.sum():,} steps that score {result.mean:.0f}.", flush=True)

    if not (path := folder / "hopper").exists():
        path.mkdir()
        tfrl.train("ppo", "Hopper-v5", steps=250_000, seed=100, callbacks=Logger(), progress=False)
    return path


def measure(case: str, data: Path, seed: int) -> tuple[float, float]:
    algorithm, _, env, settings = CASES[case]
    started = time.perf_counter()
    run = tfrl.train(algorithm, data=data, seed=seed, progress=False, **settings)
    seconds = time.perf_counter() - started
    last = tfrl.evaluate(run.agent, env, episodes=100, seed=10_000).mean
    run.use_best()
    best = tfrl.evaluate(run.agent, env, episodes=100, seed=10_000).mean
    print(f"{case}, seed {seed}: best {best:.1f}, last {last:.1f}, {seconds:.0f} s", flush=True)
    return best, last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--logs", type=Path, help="a folder that keeps the logs which are made")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases.split(","):
            _, name, env, _ = CASES[case]
            make_log = hopper_log if env == "Hopper-v5" else pendulum_log
            data = arguments.data / name if name else make_log(arguments.logs or Path(scratch))
            scores = [measure(case, data, int(seed)) for seed in arguments.seeds.split(",")]
            best, last = map(statistics.median, zip(*scores, strict=True))
            print(f"{case}, median: best {best:.1f}, last {last:.1f}", flush=True)


if __name__ == "__main__":
    main()
