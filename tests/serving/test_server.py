"""`tfrl serve` in a process of its own on loopback, without TensorFlow."""

import contextlib
import copy
import gzip
import itertools
import json
import os
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.serving import logged, policies
from tests.serving.servers import serving
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.read import arguments_like
from tfrl.logs.spaces import spaces_for
from tfrl.server.servable import Servable
from tfrl.server.watcher import Watcher
from tfrl.serving.tf_runtime import load_saved_model

RELEASED = Path(__file__).parents[1] / "release" / "formats" / "1-more" / "exports"
ROW = {"country": "br", "age": 31, "zip": "007"}
TENSORS = {"observation": [31], "observation_country": "br", "observation_zip": "007"}


def unlogged(path):
    return Servable(path, None)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Versions 1 and 2 of a log's policy, whose Q-values are each other's negatives."""
    folder = tmp_path_factory.mktemp("versions")
    for sign in (1, -1):
        path = tfrl.export(logged.offers(sign), folder, format="litert", epsilon=0.3)
        shutil.copy(path, folder / f"{sign}.tflite")
    return folder / "1.tflite", folder / "-1.tflite"


@pytest.fixture(scope="module")
def server(versions, tmp_path_factory):
    log = tmp_path_factory.mktemp("log")
    flags = ["--name=offers", "--max_batch=8", "--max_body_bytes=5000", f"--log={log}"]
    with serving(versions[0], *flags) as running:
        yield running


def test_rows_columns_and_named_features_get_the_policys_answer(server, versions):
    expected = tfrl.Policy.load(versions[0]).predict(ROW, deterministic=True)
    best = {"signature_name": "deterministic"}
    columns = server.call(":predict", {"inputs": {k: [v] for k, v in TENSORS.items()}, **best})[1]
    answers = [*server.predict(ROW, **best), *server.predict(TENSORS, **best)]
    for answer in (*answers, {name: column[0] for name, column in columns["outputs"].items()}):
        assert answer.pop("id")
        wanted = {name: expected[name] for name in ("action", "value", "action_name")}
        assert answer == wanted | {"version": 1, "propensity": 1}


def test_status_and_metadata_have_tensorflow_servings_shapes(server):
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.call() == (200, {"model_version_status": [{"version": "1", **available}]})
    _, reply = server.call("/versions/1/metadata")
    assert reply["model_spec"] == {"name": "offers", "signature_name": "", "version": "1"}
    default = reply["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert default["method_name"] == "tensorflow/serving/predict"
    assert default["inputs"]["observation_zip"]["dtype"] == "DT_STRING"
    sizes = [{"size": "-1", "name": ""}, {"size": "3", "name": ""}]
    assert default["outputs"]["scores"]["tensor_shape"] == {"dim": sizes, "unknown_rank": False}
    assert server.call("/manifest")[1]["action_names"] == ["call", "mail", "none"]


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        (":predict", b"{", 400, "not JSON"),
        (":predict", b"[" * 4000, 400, "not JSON"),
        (":predict", {"instance": [ROW]}, 400, "'instance'. Did you mean 'instances'"),
        (":predict", {"instances": []}, 400, "instances must be a list"),
        (":predict", {"instances": [ROW], "inputs": {}}, 400, "either instances or inputs"),
        (":predict", {"instances": [ROW], "signature_name": "x"}, 400, "signature_name 'x'"),
        (":predict", {"instances": [ROW, ROW | {"age": "old"}]}, 400, "Row 2: 'age'"),
        (":predict", {"instances": [ROW, 5]}, 400, "Row 2 must map"),
        (":predict", {"instances": [{"age": 3, "zip": "7"}]}, 400, "lacks the feature 'country'"),
        (":predict", {"instances": [ROW | {"episode_id": [1]}]}, 400, "episode_id"),
        (":predict", {"instances": [ROW | {"zip": "\ud83d"}]}, 400, "half of a surrogate pair"),
        (":predict", {"instances": [TENSORS | {"observation": [1, 2]}]}, 400, "observation must"),
        (":predict", {"instances": [TENSORS | {"observation": 31}]}, 400, "observation must"),
        (":predict", {"instances": [TENSORS | {"observation": [1e39]}]}, 400, "observation holds"),
        (":predict", {"instances": [TENSORS | {"observation_zip": 7}]}, 400, "observation_zip"),
        (":predict", {"instances": [{"observation": [1]}]}, 400, "'observation_country'"),
        (":predict", {"inputs": {"age": [1], "zip": ["7", "7"]}}, 400, "inputs.zip and inputs.age"),
        (":predict", {"instances": [ROW] * 9}, 400, "instances has 9 entries, and the limit is 8"),
        (":predict", b" " * 5001, 413, "limit of 5,000 bytes"),
        (":predict", [b" " * 2501, b" " * 2500], 413, "limit of 5,000 bytes"),
        (
            ":reward",
            {"id": "0123456789abcdef-0", "reward": 1},
            400,
            "id must be that of a decision",
        ),
        (":reward", {"rewards": [{"reward": 1}]}, 400, "id must be that of a decision, got None"),
        (":predict", {"instances": [ROW | {"age": [31, 32]}]}, 400, "number, got [31, 32]"),
        (":predict", {"instances": [ROW | {"zip": {"a": 1}}]}, 400, "number, got {'a': 1}"),
        ("/versions/7:predict", {"instances": [ROW]}, 404, "loaded are 1"),
        ("x:predict", {"instances": [ROW]}, 404, "no model 'offersx'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_name(server, route, body, status, message):
    got, reply = server.call(route, body)
    assert got == status
    assert message in reply["error"]


@pytest.mark.parametrize("reward", [float("nan"), "1", None, 10**400])
def test_a_reward_must_be_a_finite_number(server, reward):
    (answer,) = server.predict(ROW)
    status, reply = server.call(":reward", {"id": answer["id"], "reward": reward})
    assert status == 400 and reply["error"].startswith("reward must be")


def test_one_bad_reward_does_not_refuse_the_others(server):
    (answer,) = server.predict(ROW)
    rewards = [{"id": "lost", "reward": 1}, {"id": answer["id"], "terminated": True}, 7]
    status, reply = server.call(":reward", {"rewards": rewards})
    assert (status, reply["recorded"], [x["index"] for x in reply["refused"]]) == (200, 1, [0, 2])


def test_versions_change_under_load_and_a_kill_loses_no_answered_decision(versions, tmp_path):
    export, log = tmp_path / "model.tflite", tmp_path / "log"
    shutil.copy(versions[0], export)
    answers, failures, ages = {}, [], itertools.count()

    def ask_until_killed(server):
        while True:
            age = next(ages)
            try:
                (answers[age],) = server.predict(ROW | {"age": age})
            except Exception as error:
                return failures.append((age, error))

    def wait_for(version):
        start, deadline = len(answers), time.monotonic() + 60
        while len(answers) < start + 40 or answers[max(answers.copy())]["version"] != version:
            assert not failures and time.monotonic() < deadline
            time.sleep(0.01)

    with serving(tmp_path, f"--log={log}", "--poll_seconds=0.01") as server:
        clients = [threading.Thread(target=ask_until_killed, args=[server]) for _ in range(3)]
        for client in clients:
            client.start()
        wait_for(1)
        export.write_bytes(b"half a copy")
        wait_for(1)
        os.replace(shutil.copy(versions[1], tmp_path / "next"), export)
        wait_for(2)
        assert server.call("/versions/1:predict", {"instances": [ROW | {"age": -1}]})[0] == 200
        assert not failures
    for client in clients:
        client.join()

    # A kill during a write leaves a part of a line. A late reward reaches the next server.
    with open(next(log.glob("*-v2-*")), "a") as file:
        file.write('{"id":"cut')
    with serving(export, f"--log={log}") as server:
        assert server.call(":reward", {"id": answers[0]["id"], "reward": 5}) == (
            200,
            {"recorded": 1},
        )
        server.process.terminate()
        assert server.process.wait() == 0

    read = tfrl.read_log(log)
    row_of = {int(age): row for row, age in enumerate(read.observation[:, 1])}
    for age, answer in answers.items():
        assert read.schema.action_names[read.action[row_of[age]]] == answer["action_name"]
        assert read.propensity[row_of[age]] == pytest.approx(answer["propensity"])
    assert read.reward[row_of[0]] == read.reward.sum() == 5
    assert len({answer["id"] for answer in answers.values()}) == len(answers)


def test_the_log_keeps_features_episodes_and_the_latest_reward(versions, tmp_path):
    log = DecisionWriter(tmp_path)
    servable = Servable(versions[0], log)
    instances = [
        ROW | {"episode_id": "a", "country": "Peru"},
        ROW | {"episode_id": 7, "age": None},
        ROW | {"episode_id": "a", "age": 32, "zip": "07"},
        dict(ROW),
    ]
    ids = [servable.predict("deterministic", [row])["id"][0] for row in instances]
    servable.predict("deterministic", [TENSORS | {"observation_country": "Chad"}])
    log.write_rewards([{"id": ids[0], "reward": 1.0}, {"id": ids[2], "reward": 2.0}])
    log.write_rewards([{"id": ids[2], "reward": 3.0, "terminated": True}])
    read = tfrl.read_log(tmp_path)
    age, country, zip_code = sorted(read.schema.features, key=lambda feature: feature.name)
    assert (set(country.categories), set(zip_code.categories)) == (
        {"BR", "Chad", "Peru"},
        {"007", "07"},
    )
    assert (age.name, read.schema.action_names) == ("age", ("call", "mail", "none"))
    ages = read.observation[:, read.schema.features.index(age)]
    np.testing.assert_array_equal(ages, [31, 32, np.nan, 31, 31])
    assert read.reward.tolist() == [1, 3, 0, 0, 0]
    assert read.terminated.tolist() == [False, True, False, True, True]
    assert read.truncated.tolist() == [False, False, True, False, False]
    assert "3 decisions have no reward" in str(read)


def test_a_policy_that_learned_from_served_decisions_takes_the_same_requests(tmp_path, caplog):
    def visit(index, size):
        user = {"size": size, "country": ("BR", "br", "US")[index % 3]}
        return {"visitor": index // 2, "user": user, "paid": index}

    def policy_of(data, **reading):
        log = tfrl.read_log(data, **reading)
        return logged.Offers(spaces_for(log, parametric=False))

    def export(model):
        return tfrl.export(model, tmp_path / "export", format="litert", epsilon=0.5)

    sizes = ("10", "20", "S", "M", "L")
    rows = [visit(i, sizes[i % 5]) | {"offer": "ab"[i % 2], "won": 0} for i in range(20)]
    first = policy_of(rows, columns="episode=visitor,state=user,action=offer,reward=won")
    # These sizes are categories still, though they all look like numbers.
    requests = [visit(i, sizes[i % 2]) for i in range(40)]
    servable = Servable(export(first), DecisionWriter(tmp_path / "log"), seed=0)
    servable.predict("sample", copy.deepcopy(requests))

    caplog.clear()
    second = policy_of(tmp_path / "log", **arguments_like(first.spaces.features["reading"]))
    assert not caplog.records
    features = tfrl.Policy.load(export(second)).manifest["features"]
    assert [x["categories"] for x in features] == [["10", "20"], ["BR", "US"]]
    servable = Servable(tmp_path / "export" / "model.tflite", DecisionWriter(tmp_path / "log"))
    servable.predict("sample", [request | {"visitor": "new"} for request in requests])
    assert sorted(tfrl.read_log(tmp_path / "log").lengths) == [2] * 20 + [40]
    servable.predict("sample", [{"size": "10", "country": "br"}])
    assert "a request has no episode_id" in caplog.text


def test_a_version_is_taken_up_once_it_has_stopped_changing(versions, tmp_path):
    export = shutil.copy(versions[0], tmp_path / "model.tflite")
    watcher = Watcher(tmp_path, unlogged)
    # A copy that has not yet reached the manifest at the file's end is a sound model.
    whole = versions[1].read_bytes()
    for content in (whole[:-100], whole):
        export.write_bytes(content)
        watcher.refresh()
        assert watcher.loaded[0].manifest["version"] == 1
    watcher.refresh()
    assert [servable.version for servable in watcher.loaded] == [2, 1]
    shutil.copy(versions[0], export)
    watcher.refresh(), watcher.refresh()
    assert [servable.version for servable in watcher.loaded] == [1]


@pytest.mark.parametrize("kept", [0.5, 0.9, "the model", -1])
def test_a_file_that_is_half_copied_does_not_take_over(versions, tmp_path, kept):
    export = shutil.copy(versions[0], tmp_path / "model.tflite")
    watcher, whole = Watcher(tmp_path, unlogged), versions[1].read_bytes()
    end = {"the model": whole.rindex(b"PK\x03\x04"), -1: -1}.get(kept) or int(kept * len(whole))
    export.write_bytes(whole[:end])
    watcher.refresh(), watcher.refresh()
    assert [servable.manifest["version"] for servable in watcher.loaded] == [1]


@pytest.mark.parametrize("lacking", ["assets.extra", "variables"])
def test_a_saved_model_that_is_half_copied_does_not_take_over(tmp_path, lacking):
    whole = RELEASED.parents[1] / "2" / "exports" / "saved_model" / "1"
    shutil.copytree(whole, tmp_path / "1")
    shutil.copytree(whole, tmp_path / "2", ignore=shutil.ignore_patterns(lacking))
    watcher = Watcher(tmp_path, unlogged)
    assert watcher.loaded[0].version == 1
    shutil.copytree(whole / lacking, tmp_path / "2" / lacking)
    watcher.refresh(), watcher.refresh()
    assert watcher.loaded[0].version == 2


@pytest.mark.parametrize("first", [0, 2])
def test_what_the_server_accepts_the_reader_reads(versions, tmp_path, first):
    texts = [
        "[1, 2]",
        "{",
        "[promo] spring",
        "array(1)",
        "\0",
        "a\nb",
        '"',
        "NaN",
        " ",
        "😀",
        "1.5",
    ]
    values = [*texts, "x" * 1_500_000, None, True, 1e38, 1e39, -0.0, 2**70, [], [1], {}]
    servable, accepted = Servable(versions[0], DecisionWriter(tmp_path)), []
    # The reader judges a column by most of its cells, so one odd value fills most of each.
    usual = {"country": texts[first], "zip": texts[first + 1], "age": 3}
    for value in values:
        for name in ("country", "zip", "age", "episode_id"):
            with contextlib.suppress(tfrl.UsageError):
                servable.predict("sample", [usual | {name: value}])
                accepted.append(usual | {name: value})
    read = tfrl.read_log(tmp_path)
    assert len(read) == len(accepted) > 40
    zips = {x.name: x.categories for x in read.schema.features}["zip"]
    assert {row["zip"] for row in accepted if isinstance(row["zip"], str)} - {" "} <= set(zips)


def test_a_decision_that_cannot_be_logged_is_not_given(versions, tmp_path):
    log = tmp_path / "log"
    with serving(versions[0], f"--log={log}", "--missing_reward=unknown") as server:
        log.rmdir()
        log.write_text("in the way")
        assert server.call(":predict", {"instances": [ROW]})[0] == 503
        log.unlink()
        first, _ = server.predict(ROW, ROW)
        server.call(":reward", {"id": first["id"], "reward": -1})
    assert tfrl.read_log(log).reward.tolist() == [-1]


def test_lists_of_candidates_are_served_and_logged(tmp_path):
    export = tfrl.export(logged.items(), tmp_path / "export", epsilon=0.5)
    servable = Servable(export, DecisionWriter(tmp_path / "log"))
    prices, kinds = [100, 300, 200], ["book", "film", "toy"]
    offer = [{"price": price, "kind": kind} for price, kind in zip(prices, kinds, strict=True)]
    by_name = servable.predict(
        "deterministic", [{"hour": 1, "candidates": offer[:n]} for n in (1, 3)]
    )
    by_tensor = servable.predict(
        "deterministic",
        [
            {
                "observation_state": [1],
                "observation_candidates": [[x] for x in prices[:n]],
                "observation_candidates_kind": kinds[:n],
                "action_mask": [True] * n,
            }
            for n in (1, 3)
        ],
    )
    assert by_name["action"].tolist() == by_tensor["action"].tolist() == [0, 1]
    np.testing.assert_array_equal(by_name["value"], by_tensor["value"])
    lists = {
        "candidates": [[x] for x in prices],
        "candidates_kind": kinds,
        "action_mask": [True] * 3,
    }
    assert servable.predict("rank", [{"observation_state": [1], **lists}])["ranking"][0, 0] == 1

    read = tfrl.read_log(tmp_path / "log")
    assert [feature.name for feature in read.schema.action_features] == ["kind", "price"]
    assert set(read.schema.action_features[0].categories) == set(kinds)
    assert read.action_table[read.action, 1].tolist() == [100, 300] * 2
    assert (read.offered(read.state_index) >= 0).sum(axis=1).tolist() == [1, 3] * 2

    for lists, message in (([offer[:1] * 30_000], "up to 10,000"), ([offer * 400] * 90, "limit")):
        with pytest.raises(tfrl.UsageError, match=message):
            servable.predict("sample", [{"hour": 1, "candidates": own} for own in lists])

    # A client can move to TensorFlow Serving, which offers the SavedModel's own signatures.
    own = load_saved_model(export).signatures
    assert own.keys() == servable.signatures.keys()
    for name, signature in servable.signatures.items():
        assert own[name].structured_input_signature[1].keys() == signature.inputs.keys()
        assert own[name].structured_outputs.keys() == signature.outputs.keys()


def test_continuous_actions_are_logged_with_their_density(tmp_path):
    spaces = tfrl.Spaces(policies.VECTOR, gym.Box(10, 20, (1,)))
    model = policies.ContinuousNetwork(spaces, hidden=[], stochastic=True)
    model.initialize()
    model.set_weights([np.zeros_like(w) if w.ndim == 2 else w for w in model.get_weights()])
    export = tfrl.export(model, tmp_path, format="onnx", sample=True)
    outputs = Servable(export, DecisionWriter(tmp_path / "log")).predict("sample", [[1000] * 4] * 5)
    read = tfrl.read_log(tmp_path / "log")
    np.testing.assert_array_equal(read.action, outputs["action"])
    # The action is 15 + 5 tanh(u) for a standard normal u.
    squashed = (read.action[:, 0].astype(float) - 15) / 5
    density = np.exp(-(np.arctanh(squashed) ** 2) / 2) / np.sqrt(2 * np.pi) / (1 - squashed**2) / 5
    np.testing.assert_allclose(read.propensity, density, 1e-2)
    assert read.schema.spaces == spaces.to_dict()


def test_a_released_export_is_served_but_not_logged(tmp_path):
    answer = json.loads((RELEASED / "answers.json").read_text())["q"]
    export = RELEASED / "q" / "model.tflite"
    outputs = Servable(export, None).predict("serving_default", answer["obs"])
    np.testing.assert_allclose(outputs["value"], answer["value"], 1e-4)
    with pytest.raises(tfrl.UsageError, match="no manifest, which --log needs"):
        Servable(export, DecisionWriter(tmp_path))


def test_a_log_that_is_moved_away_starts_again(versions, tmp_path):
    servable = Servable(versions[0], DecisionWriter(tmp_path / "log"))
    servable.predict("sample", [dict(ROW)])
    (tmp_path / "log").rename(tmp_path / "monday")
    servable.predict("sample", [dict(ROW), dict(ROW)])
    assert [len(tfrl.read_log(tmp_path / name)) for name in ("monday", "log")] == [1, 2]


@pytest.mark.parametrize(
    "save",
    [
        lambda file, text: file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(text)),
        lambda file, text: file.write_bytes(b"\xef\xbb\xbf" + text.strip().replace(b"\n", b"\r\n")),
        lambda file, text: file.write_bytes(text + b"\0" * 100),
        lambda file, text: [Path(f"{file}{end}").write_bytes(text) for end in ("", ".bak")],
    ],
    ids=["compressed", "edited", "power cut", "backed up"],
)
def test_a_log_that_was_kept_in_another_way_reads_the_same(versions, tmp_path, save):
    log = DecisionWriter(tmp_path / "monday")
    ids = Servable(versions[0], log).predict("sample", [ROW | {"age": x} for x in (1, 2, 3)])["id"]
    log.write_rewards([{"id": ids[0], "reward": 5.0}, {"id": ids[2], "reward": 7.0}])
    for file in list(log.folder.iterdir()):
        text = file.read_bytes()
        file.unlink()
        save(file, text)
    for source in (tmp_path, tmp_path / "mon*", tmp_path / "monday" / "*-v1-*"):
        read = tfrl.read_log(source)
        assert (read.observation[:, 1].tolist(), read.reward.tolist()) == ([1, 2, 3], [5, 0, 7])
