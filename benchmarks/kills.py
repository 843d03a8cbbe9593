"""Interrupts runs at random moments, resumes them, and compares with uninterrupted runs.

python -m benchmarks.kills [--kills=200] [--runs=ppo,mujoco] [--seed=0] [--jobs=2]

Each run is interrupted several times, in turn by SIGKILL, by SIGKILL during a checkpoint's write,
and by SIGTERM, SIGINT and SIGHUP, all to its whole process group. The best and last weights and all
three logs, times aside, must be identical. In the `crash` runs the environment raises, gives NaN or
kills its worker instead. Those may differ if the resumed run says that its episodes restart. After
anything but SIGKILL, a run must resume with the very weights that it had.

Every life of a run is a new process, forked from a server that has imported TensorFlow.
"""

import argparse
import concurrent.futures
import csv
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import tfrl
from tfrl.runs.archive import read_archive
from tfrl.runs.directory import POLICIES

STEPS = 6000
COMMON = {
    "steps": STEPS,
    "preset": "none",
    "hidden": [16],
    "num_envs": 2,
    "learning_rate_schedule": "linear",
    "normalize_observations": True,
    "normalize_rewards": True,
    "checkpoint_every": 400,
    "log_every": 250,
    "eval_every": 1500,
    "eval_episodes": 2,
}
_ROLLOUT = {"rollout_length": 32}
# A replay smaller than the run, so that its ring wraps.
_REPLAY = {"buffer_size": 2000, "learning_starts": 200}
_BURSTS = _REPLAY | {"batch_size": 16, "train_every": 32, "gradient_steps": 4}
_ASYNC = {"env_backend": "async"}
_PIXELS = {"hidden": [8], "cnn": "small", "rollout_length": 16, "normalize_observations": False}
_SHORT_GAMES = {"steps": 1600, "env_kwargs": {"max_episode_steps": 60}}
SIGNALS = ("SIGKILL", "SIGKILL in a write", "SIGTERM", "SIGINT", "SIGHUP")
PROCESSES = multiprocessing.get_context("forkserver")
RULES = {"pay": 1.0}
_TIMES = ("seconds", "steps_per_second")
_FAULT_FILE = "TFRL_KILLS_FAULT"


class Walk(gymnasium.Env):
    """A class of the main script. It fails in the way that the file in `_FAULT_FILE` names."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        self.place, self.time = self.np_random.normal(), 0
        return np.float32([self.place]), {}

    def step(self, action: int) -> tuple[Any, ...]:
        file = Path(os.environ[_FAULT_FILE])
        fault = file.read_text() if file.exists() else None
        if fault == "raise":
            raise RuntimeError("The simulator broke.")
        if fault == "exit":
            os._exit(1)
        self.place += action - 0.5 + self.np_random.normal(0, 0.1)
        self.time += 1
        reward = np.nan if fault == "NaN" else RULES["pay"] * (abs(self.place) < 1)
        return np.float32([self.place]), reward, abs(self.place) > 3, self.time == 50, {}


RUNS: dict[str, tuple[str, Any, dict[str, Any], tuple[str, ...]]] = {
    "a2c": ("a2c", "CartPole-v1", _ROLLOUT, SIGNALS),
    "ppo": ("ppo", "Pendulum-v1", _ROLLOUT | {"epochs": 2, "sde": True}, SIGNALS),
    "trpo": ("trpo", "Acrobot-v1", _ROLLOUT | {"critic_epochs": 2}, SIGNALS),
    "acer": ("acer", "CartPole-v1", _ROLLOUT | _REPLAY, SIGNALS),
    "impala": ("impala", "CartPole-v1", _ROLLOUT, SIGNALS),
    "nstep_q": ("nstep_q", "MountainCar-v0", _ROLLOUT, SIGNALS),
    "dqn": ("dqn", "CartPole-v1", _BURSTS | {"prioritized": True}, SIGNALS),
    "ddpg": ("ddpg", "Pendulum-v1", _BURSTS | {"noise": "ou"}, SIGNALS),
    "td3": ("td3", "Pendulum-v1", _BURSTS, SIGNALS),
    "sac": ("sac", "Pendulum-v1", _BURSTS, SIGNALS),
    "crossq": ("crossq", "Pendulum-v1", _BURSTS, SIGNALS),
    "pqn": ("pqn", "CartPole-v1", _ROLLOUT, SIGNALS),
    "mujoco": ("a2c", "Hopper-v5", _ROLLOUT, SIGNALS),
    "mujoco-async": ("a2c", "Hopper-v5", _ROLLOUT | _ASYNC, SIGNALS),
    "atari": ("a2c", "ALE/Breakout-v5", _PIXELS | _SHORT_GAMES, SIGNALS),
    "script": ("a2c", Walk, _ROLLOUT, SIGNALS),
    "script-async": ("a2c", Walk, _ROLLOUT | _ASYNC, SIGNALS),
    "crash": ("dqn", Walk, _BURSTS, ("raise", "NaN")),
    "crash-async": ("a2c", Walk, _ROLLOUT | _ASYNC, ("raise", "NaN", "exit")),
}


class Announce(tfrl.Callback):
    """Shares the step and a checksum of the weights: as the run begins, and after each update."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared

    def on_train_begin(self, trainer: Any) -> None:
        self._shared[:] = 2 * self._mark(trainer)

    def on_update(self, trainer: Any, metrics: dict[str, float]) -> None:
        self._shared[2:] = self._mark(trainer)

    def _mark(self, trainer: Any) -> list[int]:
        weights = b"".join(x.tobytes() for x in trainer.agent.policy_state().values())
        return [trainer.agent.steps, zlib.crc32(weights)]


def train(name: str, folder: Path, shared: Any) -> None:
    os.setsid()
    for number in (signal.SIGINT, signal.SIGHUP):  # A shell's background jobs ignore these.
        signal.signal(number, signal.SIG_DFL)
    os.environ[_FAULT_FILE] = str(folder.with_suffix(".fault"))
    os.dup2(os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    algorithm, env, settings, _ = RUNS[name]
    options = {"run_dir": folder, "callbacks": [Announce(shared)], "progress": False}
    if folder.exists():
        tfrl.train(env=env, resume=True, **options)
    else:
        tfrl.train(algorithm, env, **options, **COMMON | settings)


class Life:
    """One process of a run, interrupted in the way `how` once it has made `at` steps."""

    def __init__(self, name: str, folder: Path, at: int = 0, how: str | None = None) -> None:
        self._folder, fault = folder, folder.with_suffix(".fault")
        shared = PROCESSES.RawArray("q", 4)
        process = PROCESSES.Process(target=train, args=(name, folder, shared))
        process.start()
        while how and process.is_alive():
            has_updated = shared[2] > shared[0]
            if has_updated and shared[2] >= at and ("write" not in how or self._is_writing()):
                if how in SIGNALS:
                    os.killpg(process.pid or 0, getattr(signal, how.split()[0]))
                else:
                    fault.write_text(how)
                break
            time.sleep(0.0002 if has_updated else 0.01)
        process.join()
        fault.unlink(missing_ok=True)
        self.output = folder.with_suffix(".log").read_text()
        if bool(process.exitcode) != bool(how) or (how and shared[2] < at):
            raise RuntimeError(f"{name}: {how} at {at} gave {process.exitcode}.\n{self.output}")
        self.first, self.last, self.in_write = shared[:2], shared[2:], self._is_writing()
        self.could_save = not (how or "").startswith("SIGKILL")

    def _is_writing(self) -> bool:
        return any((self._folder / "checkpoints").glob(".unfinished-*"))


def contents(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for which in POLICIES:
        weights = read_archive(folder / f"{which}.npz")["weights"]
        found[f"{which} weights"] = {name: weight.tobytes() for name, weight in weights.items()}
    for name in ("episodes.csv", "evaluations.csv", "metrics.csv"):
        rows = csv.DictReader((folder / name).read_text().splitlines())
        found[name] = [{k: v for k, v in row.items() if k not in _TIMES} for row in rows]
    return found


def trial(name: str, kills: int, seed: int) -> tuple[int, bool]:
    """The kills that hit a checkpoint's write, and whether the run failed the check."""
    rng, (_, _, settings, ways) = random.Random(f"{name} {seed}"), RUNS[name]
    # The second half is left out, so that no run finishes before its interruption lands.
    moments = sorted(rng.randrange(1, settings.get("steps", STEPS) // 2) for _ in range(kills))
    with tempfile.TemporaryDirectory() as scratch:
        whole, killed = Path(scratch, "whole"), Path(scratch, "killed")
        Life(name, whole)
        lives = [Life(name, killed, *when) for when in zip(moments, itertools.cycle(ways))]
        lives.append(Life(name, killed))
        expected, found = contents(whole), contents(killed)
    different = [part for part in expected if not expected[part] or expected[part] != found[part]]
    pairs = list(itertools.pairwise(lives))
    if any(before.could_save and before.last != after.first for before, after in pairs):
        result = "LOST LEARNING"
    elif not different:
        result = "identical"
    elif ways != SIGNALS and all("restart" in after.output for _, after in pairs):
        result = "learning kept; episodes restart, as it says"
    else:
        result = f"DIFFERENT: {', '.join(different)}"
    in_writes, episodes = sum(life.in_write for life in lives), len(expected["episodes.csv"])
    print(f"| {name} | {kills} | {in_writes} | {episodes} | {result} |", flush=True)
    return in_writes, result[0].isupper()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=200, help="in total")
    parser.add_argument("--runs", default=",".join(RUNS))
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    arguments = parser.parse_args()
    names = arguments.runs.split(",")
    if unknown := set(names) - set(RUNS):
        parser.error(f"no run {', '.join(unknown)}; there are {', '.join(RUNS)}")
    shares = [len(range(first, arguments.kills, len(names))) for first in range(len(names))]
    # As `tfrl train` does for networks this small.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    PROCESSES.set_forkserver_preload(["tfrl.api.runs", "tfrl.runs.build", "tfrl.analysis.plot"])
    print("| Run | Interruptions | In a checkpoint's write | Episodes | Result |")
    print("|---|--:|--:|--:|---|", flush=True)
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(trial, names, shares, [arguments.seed] * len(names)))
    in_writes, failed = map(sum, zip(*results, strict=True))
    print(
        f"\n{sum(shares)} interruptions, {in_writes} in a checkpoint's write; {failed} runs fail."
    )
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
