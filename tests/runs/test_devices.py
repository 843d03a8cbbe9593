"""What a GPU needs of tfrl, as far as a CPU can show it."""

from types import SimpleNamespace

import optree
import pytest
import tensorflow as tf

import tfrl
from tests.envs.graph_toys import Counter
from tfrl.replay import memory
from tfrl.runs.devices import on_device


@pytest.mark.parametrize("agent_class", ["PPO", "TRPO", "ACER", "DQN"])
def test_no_state_is_int32_which_a_gpu_cannot_hold(agent_class):
    envs = tfrl.make_env(Counter)
    agent = getattr(tfrl, agent_class)(envs.spaces, hidden=(4,))
    state = tfrl.Trainer(agent, envs).state_dict()
    leaves = [
        *optree.tree_leaves([state["agent"], state["collector"]]),
        agent.optimization.guard.culprit,
    ]
    types = {tf.as_dtype(leaf.dtype) for leaf in leaves if hasattr(leaf, "dtype")}
    assert tf.int64 in types and tf.int32 not in types


def test_the_cpu_can_be_asked_for():
    run = tfrl.train("a2c", "CartPole-v1", steps=1, device="cpu", run_eagerly=True, progress=False)
    assert all("CPU" in weight.value.device for weight in run.agent.model.weights)


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")
def test_a_missing_gpu_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(tfrl.UsageError, match="sees no GPU"):
        tfrl.train("a2c", "CartPole-v1", device="gpu", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture
def with_a_gpu(monkeypatch):
    """TensorFlow's list of devices, as on a machine with a GPU that has not started yet."""
    visible = ["GPU:0"]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda kept, kind: visible.clear())
    return visible


def test_asking_for_the_cpu_hides_the_gpu_and_later_runs_are_told(with_a_gpu, caplog):
    on_device("gpu")
    assert with_a_gpu and not caplog.messages
    on_device("cpu")
    assert not with_a_gpu
    on_device("auto")
    assert "GPU is hidden" in caplog.text
    with pytest.raises(tfrl.UsageError, match="hidden.*new process"):
        on_device("gpu")


def test_a_replay_on_a_gpu_is_measured_against_the_gpu(monkeypatch):
    def allocate(megabytes):
        if megabytes > 2**20:
            raise tf.errors.ResourceExhaustedError(None, None, "out of memory")
        return SimpleNamespace(device="/device:GPU:0")

    monkeypatch.setattr(memory, "_empty", allocate)
    memory.require_memory(2**40, 1000)
    with pytest.raises(tfrl.UsageError, match="more than the GPU has free"):
        memory.require_memory(2**41, 1000)
