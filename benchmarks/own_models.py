"""The inventory task with one network, made in five ways. None may score worse than the others.

    python -m benchmarks.own_models [--algorithms=ppo,dqn,sac] [--ways=torso,model] [--seeds=0,1,2]

A score is the last policy's mean over 100 episodes. The tasks and lengths are those of untuned.py.
"""

import argparse
from typing import Any

import keras
import tensorflow as tf

import tfrl
from benchmarks.environments import register
from benchmarks.scores import FIRST_TEST_SEED
from benchmarks.untuned import CASES
from tfrl.configs.registry import ALGORITHMS
from tfrl.configs.sizes import task_size

WAYS = ("stock", "torso", "model", "subclass", "by_hand")


def layers(algorithm: str) -> keras.Layer:
    """Plain Keras layers of the stock network's shape."""
    with tfrl.make_env(CASES[f"{algorithm}/inventory"].env) as env:
        config: Any = ALGORITHMS[algorithm].config().sized(task_size(env.spaces))
    stack = keras.Sequential()
    for width in config.hidden:
        stack.add(keras.layers.Dense(width))
        if config.layer_norm:
            stack.add(keras.layers.LayerNormalization())
        stack.add(keras.layers.Activation(config.activation))
    return stack


class ActorCritic(tfrl.ActorCriticModel):
    def __init__(self, spaces: tfrl.Spaces) -> None:
        super().__init__(spaces)
        self.policy = keras.Sequential([layers("ppo"), keras.layers.Dense(self.logits_size)])
        self.value = keras.Sequential([layers("ppo"), keras.layers.Dense(1)])

    def call(self, observation: tf.Tensor) -> Any:
        return self.policy(observation), self.value(observation)


class Q(tfrl.QModel):
    def __init__(self, spaces: tfrl.Spaces) -> None:
        super().__init__(spaces)
        self.q = keras.Sequential([layers("dqn"), keras.layers.Dense(self.num_actions)])

    def call(self, observation: tf.Tensor) -> Any:
        return self.q(observation)


class Soft(tfrl.ContinuousModel):
    def __init__(self, spaces: tfrl.Spaces) -> None:
        super().__init__(spaces)
        self.policy = keras.Sequential([layers("sac"), keras.layers.Dense(2 * self.action_size)])
        self.q = [keras.Sequential([layers("sac"), keras.layers.Dense(1)]) for _ in range(2)]

    def call(self, observation: tf.Tensor) -> Any:
        return tf.split(self.policy(observation), 2, -1)

    def critics(self, observation: tf.Tensor, action: tf.Tensor, training: bool) -> Any:
        return [q(tf.concat([observation, action], -1)) for q in self.q]


def trained(algorithm: str, way: str, seed: int) -> Any:
    case, kind = CASES[f"{algorithm}/inventory"], ALGORITHMS[algorithm].agent_class()
    if way == "by_hand":
        with tfrl.make_env(case.env, num_envs=kind.config_class().num_envs) as env:
            agent = kind(env.spaces, seed=seed)
            tfrl.Trainer(agent, env).train(steps=case.steps)
        return agent
    own: dict[str, Any] = {
        "stock": {},
        "torso": {"torso": lambda: layers(algorithm)},
        "model": {"model": {"ppo": ActorCritic, "dqn": Q, "sac": Soft}[algorithm]},
        "subclass": {"algo": type("Mine", (kind,), {})},
    }
    options = {"algo": algorithm, "env": case.env, "steps": case.steps} | own[way]
    return tfrl.train(seed=seed, progress=False, **options).agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", default="ppo,dqn,sac")
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--seeds", default="0,1,2")
    flags = parser.parse_args()
    for algorithm in flags.algorithms.split(","):
        env = CASES[f"{algorithm}/inventory"].env
        register(env)
        for way in flags.ways.split(","):
            for seed in map(int, flags.seeds.split(",")):
                agent = trained(algorithm, way, seed)
                score = tfrl.evaluate(agent, env, episodes=100, seed=FIRST_TEST_SEED).mean
                print(f"{algorithm}, {way}, seed {seed}: {score:,.0f}", flush=True)


if __name__ == "__main__":
    main()
