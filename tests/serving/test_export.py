"""An export that cannot be trusted never appears."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.cli.commands import call
from tests.serving import logged, policies
from tfrl.cli import export as command
from tfrl.configs.agent import ACTIVATIONS
from tfrl.errors import StorageError, UsageError
from tfrl.logs.spaces import spaces_for
from tfrl.models.q import QModel
from tfrl.serving import FORMATS
from tfrl.serving.check import check_export
from tfrl.serving.export import export_model
from tfrl.serving.signature import Signature
from tfrl.spaces.description import Spaces


class Linear(QModel):
    def __init__(self, after=lambda q: q):
        super().__init__(Spaces(gym.Box(-1, 1, (2,)), gym.Discrete(2)))
        self.q = keras.layers.Dense(2, kernel_initializer="identity")
        self.after = after

    def call(self, observation):
        return tf.reshape(self.after(self.q(observation)), [-1, 2])


def files(folder):
    return [path.name for path in folder.rglob("*")]


def test_each_export_adds_a_version_with_the_weights_of_its_time(tmp_path):
    model = Linear()
    first = export_model(model, tmp_path)
    model.q.bias.assign([0, 5])
    second = export_model(model, tmp_path)
    assert (first, second) == (tmp_path / "1", tmp_path / "2")
    for path, action, value in (first, 0, 1), (second, 1, 5):
        loaded = tf.saved_model.load(str(path))
        outputs = loaded.signatures["serving_default"](observation=tf.constant([[1.0, 0]]))
        assert (outputs["action"][0], outputs["value"][0]) == (action, value)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_that_traces_differently_is_caught(tmp_path, format):
    with pytest.raises(StorageError, match="value differs from the live model's: by up to 1"):
        export_model(Linear(lambda q: q + float(tf.executing_eagerly())), tmp_path, format=format)
    assert files(tmp_path) == []


def test_wrong_actions_are_caught():
    def run(inputs):
        q = inputs["observation"]
        return {"action": q.argmin(1), "value": q.max(1)}

    with pytest.raises(StorageError, match="action differs .* in 64 of 64 rows"):
        signature = Signature(Linear())
        check_export(signature.best, signature.example(64), run)


@pytest.mark.parametrize(
    ("after", "format", "message"),
    [
        (lambda q: tf.numpy_function(np.abs, [q], tf.float32), "saved_model", "calls Python"),
        (tf.function(lambda q: q * 2, jit_compile=True), "saved_model", "jit_compile"),
        (lambda q: q * np.nan, "saved_model", "not finite"),
        (tf.math.bessel_i0e, "litert", "LiteRT cannot run.*BesselI0e"),
        (tf.math.bessel_i0e, "onnx", "ONNX cannot run.*BesselI0e"),
        (tf.abs, "tflite", "Unknown export format"),
    ],
)
def test_a_refusal_names_the_cause_and_keeps_earlier_exports(tmp_path, after, format, message):
    for name in ("model.onnx", "model.tflite"):
        (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match=message):
        export_model(Linear(after), tmp_path, format=format)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_a_file_name_is_used_as_given_and_must_match_the_format(tmp_path):
    with pytest.raises(UsageError, match="set format=onnx"):
        export_model(Linear(), tmp_path / "a.onnx")
    assert export_model(Linear(), tmp_path / "a.onnx", format="onnx") == tmp_path / "a.onnx"
    assert files(tmp_path) == ["a.onnx"]


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_every_stock_activation_exports(tmp_path, format):
    def all_of_them(q):
        return sum(keras.activations.get(name)(3 * q) for name in ACTIVATIONS)

    model = Linear(all_of_them)
    policy = tfrl.Policy.load(export_model(model, tmp_path, format=format))
    obs = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    np.testing.assert_allclose(policy.action_value(obs)[1], model.action_value(obs)[1], 1e-4, 1e-5)


def test_a_home_folder_is_expanded_and_a_file_counts_its_versions(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for version in (1, 2):
        assert tfrl.export(Linear(), "~/x", format="litert") == tmp_path / "x" / "model.tflite"
        assert tfrl.Policy.load("~/x").manifest["version"] == version


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_a_model_in_mixed_precision_is_exported_in_float32(tmp_path, format):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = Linear()
    finally:
        keras.config.set_dtype_policy("float32")
    policy = tfrl.Policy.load(tfrl.export(model, tmp_path, format=format))
    assert policy.action_value([0.5, 0.501]) == (1, np.float32(0.501))
    assert model.action_value([0.5, 0.501]) == (0, 0.5)


def test_a_log_whose_numbers_never_vary_exports_to_litert(tmp_path):
    rows = [{"age": 1, "kind": "xy"[i % 2], "action": i % 2, "reward": 0} for i in range(4)]
    model = logged.Offers(spaces_for(tfrl.read_log(rows), parametric=False))
    policy = tfrl.Policy.load(tfrl.export(model, tmp_path, format="litert"))
    expected = model.action_value([[1, 0], [1, 1]])[1]
    np.testing.assert_allclose(policy.action_value(rows[:2])[1], expected, 1e-5)


def test_the_manifest_names_the_run_but_none_of_its_paths_or_secrets(tmp_path):
    def make(token):
        return gymnasium.make("CartPole-v1")

    options = {"rollout_length": 4, "epochs": 1, "eval_every": 0, "run_eagerly": True}
    options |= {"env_kwargs": {"token": "hunter2"}, "wrappers": ["TimeAwareObservation"]}
    tfrl.train("ppo", make, steps=4, seed=7, run_dir=tmp_path / "pole", progress=False, **options)
    agent = tfrl.load(tmp_path / "pole", which="last")
    manifest = tfrl.Policy.load(tfrl.export(agent, tmp_path / "a.tflite", format="litert")).manifest
    run = manifest["run"]
    assert [run[key] for key in ("name", "policy", "algorithm", "seed")] == [
        "pole",
        "last",
        "ppo",
        7,
    ]
    assert manifest["wrappers"][-1] == "TimeAwareObservation"
    assert "hunter2" not in str(manifest) and str(tmp_path) not in str(manifest)


def test_the_command_exports_a_keras_file(tmp_path, capfd):
    model = policies.build("discrete")
    model.save(tmp_path / "model.keras")
    flags = [f"--out={tmp_path}", "--format=litert"]
    assert call(command, capfd, tmp_path / "model.keras", *flags)[0] == 0
    obs = np.full(4, 1003.0)
    expected = model.action_value(obs, deterministic=True)
    assert tfrl.Policy.load(tmp_path).action_value(obs) == pytest.approx(expected, 1e-4)
