"""A `Discrete` space that does not start at 0, with named actions or with candidates."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.serving.logged import Items
from tfrl.configs.online import OnlineConfig
from tfrl.estimators.agent_policy import ExportedPolicy
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.spaces import spaces_for
from tfrl.online.records import Records
from tfrl.server.traffic import Traffic

STATE, CHOICE = gym.Box(-np.inf, np.inf, (1,)), gym.Discrete(3, start=-1)
NAMES = ["call", "mail", "none"]


class Nearest(tfrl.QModel):
    """It takes the action whose position is nearest to the observation."""

    def call(self, observation):
        return -tf.abs(observation - [0.0, 1.0, 2.0])


def test_names_go_by_position_in_answers_reports_and_the_log(tmp_path):
    log = tfrl.read_log([{"x": x, "action": name, "reward": 0} for x, name in enumerate(NAMES)])
    model = Nearest(spaces_for(log, parametric=False, known=tfrl.Spaces(STATE, CHOICE)))
    export = tfrl.export(model, tmp_path / "export")
    signature = tf.saved_model.load(str(export)).signatures["serving_default"]
    names = signature(observation=tf.constant([[0.0], [1.0], [2.0]]))["action_name"].numpy()
    assert [name.decode() for name in names] == NAMES

    traffic = Traffic(export, DecisionWriter(tmp_path / "log", "zero"), OnlineConfig())
    reply = traffic.predict("serving_default", [{"x": x} for x in (0, 1, 2, 2)], None)
    assert reply["action"].tolist() == [-1, 0, 1, 1]
    assert reply["action_name"].tolist() == [*NAMES, "none"]
    assert not traffic.report([{"id": reply["id"][3], "action": "call"}])
    served = tfrl.read_log(tmp_path / "log")
    assert [served.schema.action_names[x] for x in served.action] == [*NAMES, "call"]


@pytest.mark.parametrize("start", [-1, 1])
def test_candidates_go_by_position_in_reports_corrections_and_estimates(tmp_path, start):
    observation = gym.Dict(state=STATE, candidates=gym.Box(-np.inf, np.inf, (3, 1)))
    spaces = tfrl.Spaces(observation, gym.Discrete(3, start=start), masked=True)
    records = Records(spaces)
    assert records.read_action(records.action(start + 1), {}) == [1]

    export = tfrl.export(Items(spaces), tmp_path / "export", format="litert")
    traffic = Traffic(export, DecisionWriter(tmp_path / "log", "zero"), OnlineConfig())
    lists = [[[1], [9], [2]], [[3], [4], [8]]]
    instances = [
        {"observation_state": [0], "observation_candidates": own, "action_mask": [True] * 3}
        for own in lists
    ]
    reply = traffic.predict("serving_default", instances, None)
    assert reply["action"].tolist() == [start + 1, start + 2]
    assert not traffic.report([{"id": reply["id"][1], "action": start + 1}])
    log = tfrl.read_log(tmp_path / "log")
    assert log.action_table[log.action, 0].tolist() == [9, 4]
    policy = ExportedPolicy(tfrl.Policy.load(export), log)
    assert policy(log.observation, log.offered(log.state_index)).argmax(axis=1).tolist() == [1, 2]
