"""`.keras` files."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import tfrl
from tests.models.cases import BOUNDED, PLAIN, Handwritten, observations, shake
from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.models.bandit import BanditNetwork
from tfrl.models.q import QNetwork
from tfrl.models.saving import STOCK_MODELS
from tfrl.spaces.layout import leaves_of, map_structure

RELOAD = """
import pickle, sys
import tfrl

model = tfrl.load_model(sys.argv[1])
obs = pickle.load(sys.stdin.buffer)
pickle.dump(model.action_value(obs, deterministic=True), sys.stdout.buffer)
"""


def test_every_model_reloads_with_the_same_outputs(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", {"Handwritten": Handwritten})
    assert type(loaded) is type(model)
    assert loaded.spaces.action == model.spaces.action
    inputs = model.example_inputs(4, masked=False, sample=True)
    inputs = map_structure(keras.ops.convert_to_tensor, inputs)
    ours, theirs = (leaves_of(each.serve(inputs, False)) for each in (loaded, model))
    np.testing.assert_equal(map_structure(np.asarray, ours), map_structure(np.asarray, theirs))


def test_the_normaliser_survives_into_a_new_process(tmp_path):
    model = ActorCriticNetwork(BOUNDED, hidden=(8,))
    obs = 1000 + observations(BOUNDED.observation, 50)
    untrained = model.action_value(obs, deterministic=True)
    model.encoder.update(obs, np.ones(50, np.float32))
    expected = model.action_value(obs, deterministic=True)
    assert not np.allclose(expected[1], untrained[1])
    model.save(tmp_path / "model.keras")
    command = [sys.executable, "-c", RELOAD, tmp_path / "model.keras"]
    child = subprocess.run(command, input=pickle.dumps(obs), capture_output=True, check=False)
    assert child.returncode == 0, child.stderr.decode()
    np.testing.assert_equal(pickle.loads(child.stdout), expected)


def test_load_model_imports_every_class_that_registers_with_keras():
    source = "".join(path.read_text() for path in Path(tfrl.__file__).parent.rglob("*.py"))
    registered = re.findall(r"register_keras_serializable\(.*\)\nclass (\w+)", source)
    assert sorted(registered) == sorted(kind.__name__ for kind in STOCK_MODELS)


def test_a_bandit_reloads_with_its_greed(tmp_path):
    model, obs = shake(BanditNetwork(PLAIN, hidden=())), observations(PLAIN.observation, 3)
    model.greed.assign(4.0)
    model.save(tmp_path / "model.keras")
    loaded = tfrl.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(loaded.predict_probabilities(obs), model.predict_probabilities(obs))


def test_a_functional_torso_reloads(tmp_path):
    inputs = keras.Input((3,))
    torso = keras.Model(inputs, keras.layers.Dense(4, "relu")(inputs))
    model = shake(ActorCriticNetwork(PLAIN, torso=torso))
    model.save(tmp_path / "model.keras")
    obs = observations(PLAIN.observation, 3)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(*(map_structure(np.asarray, each(obs)) for each in (loaded, model)))


def test_supervised_training_goes_on_after_reloading(tmp_path):
    model, batch = QNetwork(PLAIN, hidden=()), (np.eye(3), [-1, 0, 1], [1, 2, 3])
    model.train_on_targets(*batch)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for _ in range(2):
        assert loaded.train_on_targets(*batch) == model.train_on_targets(*batch)


def test_a_file_that_cannot_be_loaded_is_named_with_the_remedy(tmp_path):
    shake(Handwritten(PLAIN)).save(tmp_path / "own.keras")
    with pytest.raises(tfrl.UsageError, match="Handwritten.*custom_objects"):
        tfrl.load_model(tmp_path / "own.keras")
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "plain.keras")
    with pytest.raises(tfrl.UsageError, match="holds a Sequential.*torso="):
        tfrl.load_model(tmp_path / "plain.keras")
    with pytest.raises(tfrl.UsageError, match="use tfrl.load"):
        tfrl.load_model(tmp_path)
