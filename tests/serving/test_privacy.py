"""Neither a long vocabulary nor a path can be read from an export or a reply."""

import hashlib
import json

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.serving import logged
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.rows import RowEncoder
from tfrl.logs.spaces import spaces_for
from tfrl.server.servable import Servable
from tfrl.serving import FORMATS
from tfrl.serving.tf_runtime import load_saved_model

EMAILS = [f"Person{index}@example.org" for index in range(300)]
ROWS = [{"email": x, "country": "br"} for x in (EMAILS[7], EMAILS[8].upper(), "new@example.org")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    items = tmp_path_factory.mktemp("confidential") / "items.csv"
    items.write_text("action,price\ncall,1\nmail,2\n")
    rows = [
        {"email": email, "country": "BR", "action": ("call", "mail")[index % 2], "reward": 0}
        for index, email in enumerate(EMAILS)
    ]
    return logged.Offers(spaces_for(tfrl.read_log(rows, action_features=items), parametric=False))


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_matches_names_that_it_does_not_hold(model, tmp_path, format):
    path = tfrl.export(model, tmp_path / "export", format=format)
    servable = Servable(path, DecisionWriter(tmp_path / "log"))
    files = [file.read_bytes() for file in (tmp_path / "export").rglob("*") if file.is_file()]
    for content in (*files, json.dumps(servable.manifest).encode()):
        assert b"example.org" not in content.lower() and b"confidential" not in content

    _, value = model.action_value(RowEncoder(model.spaces)(ROWS)["observation"])
    assert len(set(value)) == 3
    tensors = [{f"observation_{name}": text for name, text in row.items()} for row in ROWS]
    for instances in (ROWS, tensors):
        np.testing.assert_allclose(
            servable.predict("serving_default", instances)["value"], value, 1e-5
        )
    if format == "saved_model":
        loaded = load_saved_model(path)
        columns = {name: tf.constant([row[name] for row in tensors]) for name in tensors[0]}
        np.testing.assert_allclose(
            loaded.signatures["serving_default"](**columns)["value"], value, 1e-5
        )

    email, country = json.loads(json.dumps(servable.manifest))["features"]
    assert country["categories"] == ["BR"]
    digest = hashlib.sha256((email["salt"] + EMAILS[7].casefold()).encode()).hexdigest()[:16]
    assert email["categories"].index(digest) == 7
    # The next policy learns from the text that was sent.
    sent = {row["email"] for row in ROWS}
    assert set(tfrl.read_log(tmp_path / "log").schema.features[0].categories) == sent


def test_the_log_gets_a_categorys_text_and_never_its_digest(tmp_path):
    stock = [{"seller": email} for email in EMAILS[:40]]
    rows = [
        {"hour": index, "candidates": stock[: index + 2], "action": 0, "reward": 0}
        for index in range(39)
    ]
    model = logged.Offers(spaces_for(tfrl.read_log(rows), parametric=False))
    path = tfrl.export(model, tmp_path / "export", format="litert")
    servable = Servable(path, DecisionWriter(tmp_path / "log"))
    with pytest.raises(tfrl.UsageError, match="needs the text of 'seller'"):
        servable.predict("serving_default", [{"hour": 1}])
    lists = stock[5:8], stock[8:9]
    servable.predict("serving_default", [{"hour": 1, "candidates": own} for own in lists])
    (seller,) = tfrl.read_log(tmp_path / "log").schema.action_features
    assert set(seller.categories) == set(EMAILS[5:9])
