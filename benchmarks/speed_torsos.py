"""The time of a default PPO update with small convolutions, as a multiple of the stock network's.

python -m benchmarks.speed_torsos

The task is CartPole with its last 16 observations stacked. The networks take turns, and the times
are the processor's, on one thread.
"""

import functools
import statistics
import time

import gymnasium as gym
import keras
import tensorflow as tf
from keras.layers import Conv1D, Dense, Flatten

import tfrl

ROUNDS = 3


def convolving() -> keras.Layer:
    layers = [Conv1D(16, 3, activation="relu"), Conv1D(16, 3, strides=2, activation="relu")]
    return keras.Sequential([*layers, Flatten(), Dense(64, "relu")])


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    stack = functools.partial(gym.wrappers.FrameStackObservation, stack_size=16)
    env = tfrl.make_env("CartPole-v1", num_envs=8, wrappers=[stack])
    agents = {"stock": tfrl.PPO(env.spaces)}
    agents |= {name: tfrl.PPO(env.spaces, torso=convolving) for name in ("Conv1D", "without XLA")}
    batch = tfrl.Trainer(agents["stock"], env).collect()
    agents["without XLA"].prepare(env.num_envs)
    agents["without XLA"].compiler.use_xla = False
    seconds: dict[str, list[float]] = {name: [] for name in agents}
    for _ in range(1 + ROUNDS):
        for name, agent in agents.items():
            started = time.process_time()
            agent.train_on_batch(batch)
            seconds[name].append(time.process_time() - started)
    for name, (_, *own) in seconds.items():
        ratios = [ours / stock for ours, stock in zip(own, seconds["stock"][1:], strict=True)]
        spread = f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"{name}: {1000 * statistics.median(own):.0f} ms, {spread}", flush=True)


if __name__ == "__main__":
    main()
