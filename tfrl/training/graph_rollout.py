"""A rollout of an in-graph environment, as tensor operations."""

from typing import Any

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.envs.graph.vector import GraphEnvs, Position
from tfrl.models.inputs import POLICY_SCALE
from tfrl.ops.control import fold, open_uniform, scan
from tfrl.replay.ring import store, zeros_variable
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import leaves_of, map_structure
from tfrl.state import NamedVariables


class GraphRollout:
    """Each call makes the next batch. `state` holds all that carries over between calls."""

    def __init__(self, agent: Agent[Any, Any], envs: GraphEnvs, seed: int) -> None:
        self._agent, self._envs = agent, envs
        # As a constant, it would give each seed a program of its own to compile.
        self._seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
        self.length, width = agent.rollout_length(envs.num_envs), envs.num_envs
        noise = agent.noise
        envs.reset(seed)
        carried = {"position": envs.position}
        if agent.model.state_size:
            carried["state"] = tf.zeros([width, agent.model.state_size])
        if noise.hold > 1 or noise.carry:
            carried["normal"] = tf.zeros([width, noise.normal])
        self._types = map_structure(lambda part: part.dtype, carried)
        self._carried = map_structure(lambda part: zeros_variable(part.shape, part.dtype), carried)
        map_structure(store, self._carried, carried)
        self._batches = tf.Variable(0, dtype=tf.int64, trainable=False)
        parts = {name: leaves_of(self._carried[name]) for name in sorted(self._carried)}
        named = {f"{name}/{i}": v for name, part in parts.items() for i, v in enumerate(part)}
        self.state = NamedVariables.of({**named, "batches": self._batches})

    def __call__(self, epsilon: tf.Tensor) -> Batch:
        spaces, number = self._envs.spaces, tf.convert_to_tensor(self._batches)
        given = self._draw(tf.stack([self._seed, number]), number)
        epsilon = tf.fill([self._envs.num_envs], epsilon)
        carried, steps = scan(
            lambda carried, now: self._step(carried, now, epsilon),
            map_structure(
                lambda v, dtype: tf.cast(v.read_value(), dtype), self._carried, self._types
            ),
            given,
        )
        map_structure(store, self._carried, carried)
        self._batches.assign_add(1)
        result = steps["result"]
        return Batch(
            observation=spaces.observation_layout.unflatten(steps["observation"]),
            action=spaces.action_layout.unflatten(steps["action"]),
            reward=result.reward,
            next_observation=spaces.observation_layout.unflatten(result.observation),
            terminated=result.terminated,
            truncated=result.truncated,
            valid=tf.ones_like(result.terminated),
            log_prob=steps["log_prob"],
            action_mask=self._envs.mask(steps["observation"]),
            next_action_mask=self._envs.mask(result.observation),
            state=steps.get("state"),
            extras=steps["extras"],
        )

    def _draw(self, seed: tf.Tensor, number: tf.Tensor) -> dict[str, Any]:
        """What is random in each step, `[T, ...]`. Generators cost far more inside the loop."""
        spec, lead = self._agent.noise, [self.length, self._envs.num_envs]
        fresh = self._envs.start(lead[0] * lead[1], fold(seed, 0))
        given = {
            "fresh": map_structure(lambda part: tf.reshape(part, [*lead, *part.shape[1:]]), fresh),
            "time": number * self.length + tf.range(self.length, dtype=tf.int64),
        }
        if spec.uniform:
            given["uniform"] = open_uniform([*lead, spec.uniform], fold(seed, 1))
        if spec.normal:
            given["normal"] = tf.random.stateless_normal([*lead, spec.normal], fold(seed, 2))
        return given

    def _step(
        self, carried: dict[str, Any], now: dict[str, Any], epsilon: tf.Tensor
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        envs, spec, position = self._envs, self._agent.noise, Position(*carried["position"])
        observation = envs.observe(position.state)
        inputs = dict(zip(envs.spaces.observation_layout.names, observation, strict=True))
        inputs |= {name: now[name] for name in ("uniform", "normal") if name in now}
        if spec.hold > 1:
            is_new = now["time"] % spec.hold == 0
            inputs["normal"] = tf.where(is_new, now["normal"], carried["normal"])
        elif spec.carry:
            inputs["normal"] += spec.carry * carried["normal"]
        memory = {"state": carried["state"]} if "state" in carried else {}
        outputs = self._agent.model.serve({**inputs, **memory, "epsilon": epsilon}, False)
        names = envs.spaces.action_layout.names
        seed = fold(tf.stack([-1 - self._seed, now["time"]]), 0)
        position, result = envs.advance(position, [outputs[n] for n in names], now["fresh"], seed)

        goes_on = tf.cast(~(result.terminated | result.truncated), tf.float32)[:, None]
        carried = {"position": position}
        if memory:
            carried["state"] = outputs["state"] * goes_on
        if spec.hold > 1 or spec.carry:
            carried["normal"] = inputs["normal"] * goes_on if spec.carry else inputs["normal"]
        return carried, {
            "observation": observation,
            "action": [outputs[POLICY_SCALE + name] for name in names],
            "log_prob": outputs["log_prob"],
            "extras": {name: outputs[name] for name in self._agent.extras},
            "result": result,
            **memory,
        }
