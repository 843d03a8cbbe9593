import json

import numpy as np

from tfrl.logs import Feature
from tfrl.logs.preprocessing import fit_preprocessing, preprocess

NAN = np.nan


def test_each_kind_of_feature_gets_its_own_transform():
    features = [
        Feature("amount"),
        Feature("flag"),
        Feature("constant"),
        Feature("city", ("a", "b", "c")),
    ]
    raw = np.float32([[1000, 5, 7, 0], [1004, 9, 7, 2], [NAN, 5, 7, 2], *[[1002, 5, 7, 0]] * 6])
    statistics = json.loads(json.dumps(fit_preprocessing(raw, features)))
    unseen = np.array([[1e9, 9, 8, -1]], np.float32)
    assert preprocess(statistics, np.vstack([raw[:3], unseen])).tolist() == [
        # amount, flag, constant, amount is missing, city a, city c
        [-2, 0, 0, 0, 1, 0],
        [2, 1, 0, 0, 0, 1],
        [0, 0, 0, 1, 0, 1],
        [10, 1, 0, 0, 0, 0],
    ]


def test_outliers_do_not_flatten_the_usual_values():
    raw = np.random.default_rng(0).normal(size=(1000, 1)).astype(np.float32)
    raw[0] = 1e7
    inputs = preprocess(fit_preprocessing(raw, [Feature("spend")]), raw)
    assert 0.5 < inputs[1:].std() < 1
    assert (np.diff(inputs[np.argsort(raw[:, 0]), 0]) >= 0).all()
