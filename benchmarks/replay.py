"""Times DQN's `train_on_batch` on a small and on a large full replay, and weighs Atari's.

python benchmarks/replay.py [--kinds=atari,uniform,single,prioritized,grid,grid_dense]

Each call stores a batch and makes a burst of gradient steps. The two sizes take turns, so that
whatever else the machine does slows both alike. It fails if a limit below is passed.
"""

import dataclasses
import gc
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
import tensorflow as tf
from absl import app, flags
from gymnasium import spaces as gym

from tfrl.agents.dqn import DQN
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces

SMALL = 10_000
EPISODE = 1000
# Room for cache misses and the sum tree's extra level. A copy of the buffer costs many times more.
MOST_GROWTH = 1.5
MOST_ATARI_BYTES = 7500


@dataclasses.dataclass(frozen=True)
class Case:
    spaces: Spaces
    large: int
    calls: int
    settings: dict[str, Any]


VECTORS = Spaces(gym.Box(-1, 1, (8,)), gym.Discrete(4))
GRID = Spaces(gym.Box(0, 1, (10, 10, 4), bool), gym.Discrete(4))
ATARI = Spaces(gym.Box(0, 255, (4, 84, 84), np.uint8), gym.Discrete(6), frame_stack=4)
CASES = {
    "atari": Case(ATARI, 100_000, 20, {"hidden": (512,), "train_every": 4, "gradient_steps": 1}),
    "uniform": Case(VECTORS, 1_000_000, 300, {}),
    # XLA writes a single row by another operation, which must work in place too.
    "single": Case(VECTORS, 1_000_000, 300, {"train_every": 1, "gradient_steps": 1}),
    "prioritized": Case(VECTORS, 1_000_000, 300, {"prioritized": True}),
    "grid": Case(GRID, 1_000_000, 100, {"prioritized": True}),
    "grid_dense": Case(GRID, 1_000_000, 200, {"prioritized": True, "cnn": "none"}),
}
KINDS = flags.DEFINE_list("kinds", list(CASES), "The cases to run.")


def episode(spaces: Spaces, length: int) -> Batch:
    """One random episode of one environment."""
    rng, (leaf,) = np.random.default_rng(0), spaces.observation_layout.leaves
    stack = spaces.frame_stack
    frames = (rng.random((length + stack, leaf.size // stack)) * 2).astype(leaf.dtype)
    observed = frames[np.arange(length + 1)[:, None] + np.arange(stack)].reshape(-1, 1, *leaf.shape)
    never = np.zeros((length, 1), bool)
    return Batch(
        observation=observed[:-1],
        action=rng.integers(0, spaces.mask_size, (length, 1), np.int32),
        reward=rng.random((length, 1), np.float32),
        next_observation=observed[1:],
        terminated=np.arange(length)[:, None] == length - 1,
        truncated=never,
        valid=~never,
        log_prob=np.zeros((length, 1), np.float32),
    )


def full_agent(case: Case, size: int) -> tuple[DQN, float]:
    """An agent with a full replay, and by how many bytes a transition that grew the process."""
    defaults = {"hidden": (64, 64), "batch_size": 32, "train_every": 8, "gradient_steps": 2}
    agent = DQN(case.spaces, buffer_size=size, learning_starts=0, **defaults | case.settings)
    steps = episode(case.spaces, EPISODE).map(tf.constant)
    # Large pushes of frames would leave their scratch memory in the process, and in the figure.
    length = case.large // 1000
    batches = [steps.map(lambda a, t=t: a[t : t + length]) for t in range(0, EPISODE, length)]
    gc.collect()
    before = psutil.Process().memory_info().rss
    agent.prepare(1)
    push = tf.function(lambda fields: agent.replay.push(Batch(**fields)), autograph=False)
    for batch in batches * (size // EPISODE):
        push(batch.fields())
    assert len(agent.replay) == size
    return agent, (psutil.Process().memory_info().rss - before) / size


def measure(kind: str, case: Case) -> bool:
    (small, _), (large, resident) = full_agent(case, SMALL), full_agent(case, case.large)
    batch = episode(case.spaces, small.rollout_length(1))
    seconds: dict[DQN, list[float]] = {small: [], large: []}
    for _ in range(case.calls):
        for agent, times in seconds.items():
            began = time.perf_counter()
            metrics = agent.train_on_batch(batch)
            times.append(time.perf_counter() - began)
            assert "q_loss" in metrics
    small_ms, large_ms = (1000 * statistics.median(times[1:]) for times in seconds.values())
    stored = large.replay.nbytes / case.large
    print(
        f"{kind}: {small_ms:.2f} ms at {SMALL:,}, {large_ms:.2f} ms at {case.large:,}, "
        f"{large_ms / small_ms:.2f}x; {stored:,.0f} bytes a transition",
        flush=True,
    )
    if kind == "atari":
        print(f"atari: the process grew by {resident:,.0f} bytes a transition", flush=True)
        if stored > MOST_ATARI_BYTES:
            return False
    return large_ms <= MOST_GROWTH * small_ms


def main(_: Sequence[str]) -> str | None:
    if unknown := set(KINDS.value) - set(CASES):
        raise app.UsageError(f"Unknown kinds {sorted(unknown)}. Known: {', '.join(CASES)}.")
    missed = [kind for kind in KINDS.value if not measure(kind, CASES[kind])]
    return f"Over the limit: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    app.run(main)
