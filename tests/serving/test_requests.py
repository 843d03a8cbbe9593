"""Whatever a log may hold, a request may hold, and it gives the inputs that training had."""

import json

import numpy as np
import pytest

import tfrl
from tests.serving import logged
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.spaces import spaces_for
from tfrl.logs.view import LogView
from tfrl.server.servable import Servable
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.manifest import describe_spaces
from tfrl.serving.requests import read_request
from tfrl.spaces.description import Spaces

NAMES = ["call", "mail", "none", "text"]
ITEMS = [
    {"price": 9.0, "kind": "toy"},
    {"price": 1.0, "kind": "book"},
    {"price": 0.5, "kind": "film"},
]


def state(rng, as_text):
    spell = json.dumps if as_text else lambda value: value
    return {
        "age": [None, 30, "41.5"][rng.integers(3)],
        "user": spell({"city": f"{rng.choice(['city', 'CITY'])} {rng.integers(99)}"}),
        "recent": spell(rng.integers(9, size=2).tolist()),
    }


def masked(rng, as_text):
    action, mask = int(rng.integers(4)), rng.integers(2, size=4).tolist()
    mask[action] = 1
    mask = json.dumps(mask) if as_text else mask
    return state(rng, as_text) | {"action": action, "possible_actions_mask": mask}


def mask_in_state(rng, as_text):
    row = masked(rng, False)
    observation = {"x": rng.random(), "action_mask": row["possible_actions_mask"]}
    return {"obs": json.dumps(observation) if as_text else observation, "action": row["action"]}


def mask_in_columns(rng, as_text):
    row = masked(rng, False)
    flags = {f"action_mask_{index}": x for index, x in enumerate(row.pop("possible_actions_mask"))}
    return row | {name: str(bool(x)) if as_text else x for name, x in flags.items()}


def named(rng, as_text):
    offer = rng.permutation(NAMES)[: rng.integers(1, 5)].tolist()
    listed = "|".join(offer) if as_text else offer
    return state(rng, as_text) | {"action": offer[-1], "available_actions": listed}


def described(rng, as_text):
    offer = [ITEMS[index] for index in rng.permutation(3)[: rng.integers(1, 4)]]
    listed = json.dumps(offer) if as_text else offer
    return state(rng, as_text) | {"action": 0, "possible_actions": listed}


def event(rng, as_text):
    items = rng.permutation(3)[: rng.integers(1, 4)]
    context = {
        "User": [{"zip": f"0{rng.integers(3)}"}, {"member": bool(rng.integers(2))}],
        "Query": {"_text": " ".join(rng.choice(NAMES, 2))},
        "_multi": [{"_tag": str(index), "Item": ITEMS[index]} for index in items],
    }
    return {"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": 0, "c": context}


def read(folder, rows):
    (folder / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return tfrl.read_log(folder / "log.jsonl")


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("make", "parametric"),
    [(make, False) for make in (masked, mask_in_state, mask_in_columns, named, described, event)]
    + [(described, True), (event, True)],
)
def test_a_logs_own_rows_are_requests_for_the_inputs_of_training(
    tmp_path, make, parametric, as_text
):
    rng = np.random.default_rng(0)
    rows = [make(rng, as_text) | {"reward": 0} for _ in range(80)]
    log = read(tmp_path, rows)
    spaces = spaces_for(log, parametric=parametric)
    observation, mask = LogView(log, spaces).inputs(log.observation, log.offered(log.state_index))
    exported = Spaces.from_dict(json.loads(json.dumps(describe_spaces(spaces)["spaces"])))
    interface = SpacesInterface(exported, state_size=0, masked=True, ranks=parametric)
    expected = spaces.observation_layout.by_name(observation) | {"action_mask": mask}
    for requests in (rows, [row.get("c", row) for row in rows]):
        arrays, _ = read_request(interface, requests, None, None, None, None)
        for name, array in expected.items():
            np.testing.assert_array_equal(arrays[name], array)


def test_events_that_were_dropped_at_different_rates_give_no_verdict(tmp_path):
    events = [event(np.random.default_rng(0), False) | {"pdrop": rate} for rate in (0.5, 0.5, 0.9)]
    assert read(tmp_path, events[:2]).no_verdict is None
    assert "pdrop" in read(tmp_path, events).no_verdict


def test_candidates_that_never_change_are_answered_by_position(tmp_path):
    rows = [{"hour": i, "candidates": ITEMS, "action": i % 3, "reward": 0} for i in range(6)]
    # Its Q is highest for the first item.
    model = logged.Items(spaces_for(tfrl.read_log(rows), parametric=True))
    export = tfrl.export(model, tmp_path, format="litert", epsilon=0.3)
    policy, shuffled = tfrl.Policy.load(export), ITEMS[1:] + ITEMS[:1]
    assert policy.predict({"hour": 1}, deterministic=True)["action"] == 0
    drawn = policy.predict({"hour": 1}, candidates=shuffled)
    assert drawn["best_action"] == drawn["scores"].argmax() == 2
    np.testing.assert_allclose(drawn["probabilities"], [0.1, 0.1, 0.8], 1e-6)
    assert policy.step([1.0], candidates=shuffled, deterministic=True).action == 2
    for offer, message in ((ITEMS[:2], "must list them all"), ([{"price": 9}], "is none of the 3")):
        with pytest.raises(tfrl.UsageError, match=message):
            policy.predict({"hour": 1}, candidates=offer)

    servable = Servable(export, DecisionWriter(tmp_path / "log"))
    for request, position in (({"hour": 1}, 0), ({"hour": 1, "candidates": shuffled}, 2)):
        assert servable.predict("deterministic", [request])["action"].tolist() == [position]
    served = tfrl.read_log(tmp_path / "log")
    assert [x.name for x in served.schema.action_features] == ["kind", "price"]
    assert served.action_table[served.action, 1].tolist() == [9, 9]


@pytest.mark.parametrize("parametric", [False, True])
def test_an_events_own_context_gets_an_action_in_every_round(tmp_path, parametric):
    rng = np.random.default_rng(1)
    events = [event(rng, False) for _ in range(40)]
    log, contexts = read(tmp_path, events), [own["c"] for own in events]
    for folder in (tmp_path / "first", tmp_path / "second"):
        spaces = spaces_for(log, parametric=parametric)
        model = (logged.Items if parametric else logged.Offers)(spaces)
        export = tfrl.export(model, folder, format="litert", epsilon=0.5)
        action = Servable(export, DecisionWriter(folder / "log")).predict("sample", contexts)[
            "action"
        ]
        log = tfrl.read_log(folder / "log")
        chosen = [
            own["_multi"][x]["Item"]["price"] for own, x in zip(contexts, action, strict=True)
        ]
        assert log.action_table[log.action, 1].tolist() == chosen
    longest = max(contexts, key=lambda own: len(own["_multi"]))
    best = tfrl.Policy.load(export).predict(longest, deterministic=True)
    assert best["scores"].shape == (3,) and best["action"] == best["scores"].argmax()
