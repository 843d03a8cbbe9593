"""The table "Serving" of docs/support.md: each way of running a trained policy outside training."""

import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.servable import Servable


def _require_acts_like(policy: tfrl.Policy, agent: Any) -> None:
    """The best action is the model's, and a drawn one lies in the action space."""
    obs = agent.spaces.observation.sample()
    best = policy.action_value(obs, deterministic=True)
    for ours, theirs in zip(best, agent.model.action_value(obs, deterministic=True), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)
    assert policy.action_value(obs, deterministic=False)[0] in agent.spaces.action


def _frozen(agent: Any) -> None:
    _require_acts_like(tfrl.Policy.from_agent(agent), agent)


def _sampling(format: str, agent: Any) -> None:
    with tempfile.TemporaryDirectory() as out:
        path = tfrl.export(agent, out, format=format, sample=True)
        _require_acts_like(tfrl.Policy.load(path), agent)


def _logged(agent: Any) -> None:
    """A SavedModel's decisions are read back from the server's log."""
    with tempfile.TemporaryDirectory() as out:
        log = Path(out, "log")
        servable = Servable(tfrl.export(agent, out, sample=True), DecisionWriter(log))
        instances = [agent.spaces.observation.sample().tolist() for _ in range(3)]
        servable.predict("serving_default", instances)
        np.testing.assert_allclose(tfrl.read_log(log).observation, instances)


def _c(agent: Any) -> None:
    """It builds without a warning, and its recorded cases agree with the live model."""
    with tempfile.TemporaryDirectory() as out:
        sources = tfrl.export(agent, out, format="c").glob("*.c")
        strict = ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([*strict, *sources, "-lm"], cwd=out, check=True)
        subprocess.run(Path(out, "a.out"), check=True, capture_output=True)


def _without_value(agent: Any) -> None:
    with tempfile.TemporaryDirectory() as out:
        policy = tfrl.Policy.load(tfrl.export(agent, out, format="litert", value=False))
    obs = agent.spaces.observation.sample()
    action, value = policy.action_value(obs)
    expected, _ = agent.model.action_value(obs, deterministic=True)
    np.testing.assert_allclose(action, expected, 1e-4, 1e-5)
    assert value is None


def _int8(agent: Any) -> None:
    """The export's own check holds it to the original's actions on the run's observations."""
    with tempfile.TemporaryDirectory() as out:
        policy = tfrl.Policy.load(tfrl.export(agent, out, format="litert", quantize="int8"))
    assert policy.action_value(agent.spaces.observation.sample())[0] in agent.spaces.action


WAYS: dict[str, Callable[[Any], None]] = {
    "`Policy.from_agent`": _frozen,
    "litert that samples": functools.partial(_sampling, "litert"),
    "onnx that samples": functools.partial(_sampling, "onnx"),
    "`tfrl serve --log`": _logged,
    "c": _c,
    "`value=False`": _without_value,
    "litert in int8": _int8,
}
