"""The C export, built by gcc and called from outside, against the live model."""

import ctypes
import json
import re
import shutil
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.agents.control_envs import LEVELS, SWITCH_AND_DIAL, Plant
from tests.serving import logged, policies
from tests.serving.test_export import Linear
from tfrl.errors import StorageError
from tfrl.logs.rows import RowEncoder
from tfrl.logs.spaces import spaces_for
from tfrl.models.actor_critic import ActorCriticNetwork

GCC = ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def run_c(folder, inputs, prefix="policy"):
    """Calls the step function on each row, through structures laid out as the manifest says."""
    library = folder / f"{prefix}.so"
    if not library.exists():
        command = [*GCC, "-shared", "-fPIC", "-o", library, folder / f"{prefix}.c", "-lm"]
        subprocess.run(command, check=True)
    header = (folder / f"{prefix}.h").read_text()
    manifest = json.loads((folder / f"{prefix}_manifest.json").read_text())
    rows, structures = len(next(iter(inputs.values()))), []
    for specs in manifest["signatures"][f"{prefix}_step"].values():
        names = sorted(specs, key=lambda name: re.search(rf"(?m)^    \w+ {name}\b", header).start())
        fields = [(name, specs[name]["dtype"], tuple(specs[name]["shape"][1:])) for name in names]
        structures.append(np.zeros(rows, np.dtype(fields, align=True)))
    given, got = structures
    for name, array in inputs.items():
        given[name] = array
    step = getattr(ctypes.CDLL(str(library)), f"{prefix}_step")
    for row in range(rows):
        step(*(ctypes.c_void_p(array[row:].ctypes.data) for array in structures))
    return {name: got[name] for name in got.dtype.names}


def assert_acts_like(model, folder, inputs, arguments):
    step, layout = model.step(**arguments, deterministic=True), model.spaces.action_layout
    expected = layout.by_name(step.action)
    assert all(len(np.unique(action)) > 1 for action in expected.values())
    outputs = run_c(folder, inputs)
    assert set(outputs) == {*expected, *["next_state"] * bool(model.state_size)}
    for name, values in expected.items():
        np.testing.assert_allclose(outputs[name], values, 0, 1e-4)
    return outputs, step


@pytest.mark.parametrize("name", policies.NAMES)
def test_each_model_family_acts_as_the_live_model(name, tmp_path):
    model = policies.build(name)
    folder = tfrl.export(model, tmp_path, format="c")
    inputs, arguments = policies.draw_inputs(model, 20)
    outputs, step = assert_acts_like(model, folder, inputs, arguments)
    if model.state_size:
        inputs["state"], arguments["state"] = outputs["next_state"], step.state
        assert_acts_like(model, folder, inputs, arguments)
    source = (folder / "policy.c").read_text()
    assert set(re.findall(r"#include <(.*)>", source)) <= {"math.h", "stdint.h", "stdbool.h"}
    assert not re.search(r"weight\d+_\w*(network(_\d+)?_critic|log_std)", source)
    subprocess.run([*GCC, "-fno-pic", "-c", "policy.c"], cwd=folder, check=True)
    symbols = subprocess.check_output(["nm", "policy.o"], cwd=folder, text=True).splitlines()
    by_kind = [line.split()[-2:] for line in symbols]
    assert [name for kind, name in by_kind if kind not in "rtU"] == ["policy_step"]
    assert not [name for kind, name in by_kind if kind == "U" and re.search("mem|alloc", name)]


@pytest.mark.parametrize(
    ("algorithm", "actions"), [(tfrl.SAC, SWITCH_AND_DIAL), (tfrl.DQN, LEVELS)], ids=["sac", "dqn"]
)
def test_a_memory_of_mixed_actions_is_carried_as_by_the_live_model(tmp_path, algorithm, actions):
    spaces = tfrl.Spaces(Plant.observation_space, actions)
    model = policies.shaken(algorithm(spaces, hidden=(8,), recurrent="gru", recurrent_size=7).model)
    inputs, arguments = policies.draw_inputs(model, 40)
    model.encoder.fit(inputs)
    folder = tfrl.export(model, tmp_path, format="c")
    for _ in range(2):
        outputs, step = assert_acts_like(model, folder, inputs, arguments)
        inputs["state"], arguments["state"] = outputs["next_state"], step.state


def test_a_users_torso_on_large_values_acts_as_the_live_model(tmp_path):
    def torso():
        layers = [keras.layers.Conv1D(4, 2, activation="gelu"), keras.layers.BatchNormalization()]
        layers += [keras.layers.MaxPooling1D(), keras.layers.GRU(3), keras.layers.Flatten()]
        return keras.Sequential(layers)

    keras.utils.set_random_seed(0)
    times = gym.Box(1.7e9, 1.7e9 + 1, (5, 2), np.float64)
    model = ActorCriticNetwork(tfrl.Spaces(times, gym.Box(-1, 1, (2,))), torso=torso)
    model.initialize()
    model.logits.kernel.assign(50 * model.logits.kernel)
    inputs, arguments = policies.draw_inputs(model, 20)
    model.encoder.fit(inputs)
    assert_acts_like(model, tfrl.export(model, tmp_path, format="c"), inputs, arguments)


def test_a_pointer_chooses_among_the_items_of_a_set(tmp_path):
    keras.utils.set_random_seed(0)
    jobs = gym.Dict(jobs=gym.Sequence(gym.Box(-1, 1, (2,))))
    spaces = tfrl.Spaces(jobs, gym.Discrete(4), encode={"jobs": "pointer:4"})
    model = tfrl.DQN(spaces, hidden=(8,), attention_layers=1).model
    inputs = model.example_inputs(20, masked=False, sample=False)
    arguments = {"obs": spaces.observation_layout.unflatten(list(inputs.values()))}
    assert_acts_like(model, tfrl.export(model, tmp_path, format="c"), inputs, arguments)


def test_candidates_are_scored_as_by_the_live_model(tmp_path):
    model = logged.items()
    inputs, arguments = policies.draw_inputs(model, 20)
    inputs["observation_candidates"][...] = np.random.default_rng(0).integers(2, size=(20, 2, 2))
    assert_acts_like(model, tfrl.export(model, tmp_path, format="c"), inputs, arguments)


def test_fixed_actions_are_scored_by_the_stock_parametric_model(tmp_path):
    spaces = tfrl.Spaces(gym.Box(-3, 3, (4,)), gym.Discrete(3))
    model = policies.shaken(tfrl.ParametricDQN(spaces, hidden=(16,)).model)
    inputs, arguments = policies.draw_inputs(model, 40)
    assert_acts_like(model, tfrl.export(model, tmp_path, format="c"), inputs, arguments)


def test_a_logs_names_stay_text_and_its_missing_values_are_nan(tmp_path):
    names = ["*/ int evil; /*", "what??/", "end\\", "größe\n#error"]
    rows = [
        {names[0]: None if i == 3 else i, names[1]: names[i % 4], names[2]: i % 7, "reward": 0}
        | {"action": names[1:][i % 3]}
        for i in range(24)
    ]
    model = logged.Offers(spaces_for(tfrl.read_log(rows), parametric=False))
    folder = tfrl.export(model, tmp_path, format="c", epsilon=0.3)
    observation = RowEncoder(model.spaces)(rows)["observation"]
    observation[3, 0] = np.nan
    uniform = np.random.default_rng(0).uniform(0.01, 1, (24, 4))
    outputs = run_c(folder, {"observation": observation, "uniform": uniform})
    np.testing.assert_allclose(outputs["scores"], model.predict_q(observation), 0, 1e-4)
    is_best = outputs["action"] == outputs["best_action"]
    assert 0 < is_best.sum() < 24
    np.testing.assert_allclose(outputs["propensity"], np.where(is_best, 0.8, 0.1), 1e-5)
    code = subprocess.check_output([*GCC, "-E", "policy.h"], cwd=folder, text=True)
    assert "int evil" in (folder / "policy.h").read_text() and "evil" not in code


def test_two_policies_live_in_one_program_and_their_checks_find_a_changed_weight(tmp_path):
    for prefix, after in ("pump", lambda q: q), ("valve", lambda q: -q):
        tfrl.export(Linear(after), tmp_path, format="c", prefix=prefix)
    (tmp_path / "main.c").write_text(
        '#include "pump.h"\n#include "valve.h"\n#include <stdio.h>\n'
        "int main(void) {\n"
        "    pump_input a = {.observation = {0, 1}}; valve_input b = {.observation = {0, 1}};\n"
        "    pump_output c; valve_output d; pump_step(&a, &c); valve_step(&b, &d);\n"
        '    printf("%d %d %d %d", c.action, d.action, pump_check(), valve_check());\n'
        "}\n"
    )

    def printed():
        options = ["-DPUMP_NO_MAIN", "-DVALVE_NO_MAIN", *tmp_path.glob("*.c"), "-lm"]
        subprocess.run([*GCC, *options], cwd=tmp_path, check=True)
        return list(map(int, subprocess.check_output(tmp_path / "a.out").split()))

    assert printed() == [1, 0, 0, 0]
    source = (tmp_path / "pump.c").read_text()
    (tmp_path / "pump.c").write_text(source.replace("0x1.000000p+0f", "-0x1.000000p+0f", 1))
    *_, pump_failures, valve_failures = printed()
    assert pump_failures > 10 and valve_failures == 0


def test_a_failed_check_keeps_the_earlier_export_and_no_compiler_is_noted(
    tmp_path, monkeypatch, caplog
):
    wrong = Linear(lambda q: q if tf.executing_eagerly() else -q)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        tfrl.export(Linear(), tmp_path, format="c")
    assert "No C compiler was found" in caplog.text
    before = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert json.loads(before["policy_manifest.json"])["checked"] is False
    with pytest.raises(StorageError, match="failed its check.* 0 of 64 cases agree"):
        tfrl.export(wrong, tmp_path, format="c")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": "pump"}, "pump.c is no part of an export"),
        ({"prefix": "../pump"}, "prefix must be a letter"),
        ({"prefix": "math"}, "no header of C's own"),
        ({"value": True}, "holds no critic"),
        ({"quantize": "int8"}, "Only LiteRT is quantised"),
    ],
)
def test_a_refusal_leaves_the_users_own_files_alone(tmp_path, options, message):
    (tmp_path / "pump.c").write_text("int pump;")
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.export(Linear(), tmp_path, format="c", **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int pump;"]
