"""Trials of real exports, without HTTP."""

import asyncio
import collections
import gc
import itertools
import shutil

import numpy as np
import pytest

import tfrl
from tests.serving import logged
from tfrl.configs.online import OnlineConfig
from tfrl.logs.decision_files import DecisionWriter
from tfrl.server.traffic import Traffic


class Shop:
    """A server on a folder, and episodes of two steps for it."""

    def __init__(self, folder, versions):
        self.folder, self.versions, self.names = folder, versions, itertools.count()
        self.rng, self.export = np.random.default_rng(0), folder / "model.tflite"
        shutil.copy(versions[1], self.export)
        self.restart()

    def restart(self, share=0.3):
        self.traffic = None
        gc.collect()
        log = DecisionWriter(self.folder / "log")
        self.traffic = Traffic(self.export, log, OnlineConfig(), seed=0, trial_share=share)

    def publish(self, version):
        shutil.copy(self.versions[version], self.export)
        self.poll(), self.poll()

    def poll(self):
        asyncio.run(self.traffic.keep_up())
        return self.traffic.trials.summary()

    def ask(self, names):
        instances = [{"observation": [name], "episode_id": name} for name in names]
        reply = self.traffic.predict("serving_default", instances, None)
        assert reply["value"].tolist() == list(names)
        assert reply["action"].tolist() == [version - 1 for version in reply["version"]]
        return reply

    def tell(self, reply, pays, heat=0.0, **end):
        entries = [
            {"id": own, "reward": pays[version] + self.rng.normal(), "info": {"heat": heat}, **end}
            for own, version in zip(reply["id"], reply["version"], strict=True)
        ]
        assert not self.traffic.report(entries)

    def play(self, count, pays, heat=0.0):
        """Returns how many episodes each version played."""
        names = [*itertools.islice(self.names, count)]
        first, second = self.ask(names), self.ask(names)
        assert first["version"].tolist() == second["version"].tolist()
        self.tell(second, pays, heat, terminated=True)
        self.tell(first, pays, heat)
        return collections.Counter(first["version"].tolist())


@pytest.fixture
def shop(tmp_path, versions):
    return Shop(tmp_path, versions)


def outcomes(summary):
    return {past["version"]: past["outcome"] for past in summary["history"][1:]}


def test_a_better_version_is_promoted_and_a_worse_one_stays_rolled_back(shop):
    pays = {1: 0, 2: 1, 3: 0}
    shop.publish(2)
    assert 90 < shop.play(400, pays)[2] < 150
    assert outcomes(shop.poll()) == {2: "promoted"}
    assert shop.play(10, pays) == {2: 10}
    shop.publish(3)
    shop.play(200, pays)
    assert outcomes(shop.poll()) == {2: "promoted", 3: "rolled back"}
    shop.restart()
    assert shop.play(20, pays) == {2: 20}
    assert len(list(shop.folder.glob("*.trials/copies/*"))) == 2
    assert tfrl.read_log(shop.folder / "log").lengths.tolist() == [2] * 630
    with pytest.raises(tfrl.UsageError, match="Version 3 has not won a trial"):
        shop.restart(share=None)


def test_a_version_over_its_cost_limit_is_rolled_back_whatever_it_earns(shop):
    shop.publish(3)
    (why,) = shop.traffic.report([{"id": shop.ask([-1])["id"][0], "reward": 1}]).values()
    assert "info lacks 'heat'" in why
    # The episode above never reports, and does not hold the verdict up.
    shop.play(100, {1: 0, 3: 9}, heat=0.6)
    assert shop.poll()["history"][-1]["reason"] == "its heat is over the limit of 1"


def test_a_restart_loses_nothing_of_a_trial_and_no_episode_changes_its_version(shop):
    pays, before, during = {1: 0, 2: 0}, range(-30, 0), range(1000, 1030)
    early = shop.ask(before)
    shop.publish(2)
    played = shop.play(40, pays)
    first = shop.ask(during)
    shop.tell(first, pays)
    shop.poll()
    played += shop.play(40, pays)
    shop.restart()
    second = shop.ask([*during, *before])
    assert second["version"].tolist() == [*first["version"], *early["version"]]
    shop.tell(second, pays, truncated=True)
    played.update(first["version"].tolist())
    trial, log = shop.poll()["trial"], tfrl.read_log(shop.folder / "log", missing_reward="unknown")
    assert (trial["episodes"], trial["unsettled"]) == ([played[2], played[1]], 0)
    means = [log.reward[log.action == action].mean() for action in (1, 0)]
    assert np.mean(trial["gain"]) == pytest.approx(2 * (means[0] - means[1]), abs=1e-5)


def test_an_undecided_version_makes_way_and_an_old_one_can_be_put_back(shop):
    pays = {1: 0, 2: 0, 3: 3}
    shop.publish(2)
    shop.publish(3)
    assert shop.poll()["trial"]["version"] == 2
    shop.play(250, pays)
    assert shop.poll()["trial"]["version"] == 3
    shop.play(100, pays)
    assert outcomes(shop.poll()) == {2: "undecided", 3: "promoted"}
    shop.publish(1)
    assert shop.play(10, pays) == {1: 10}


def test_a_version_that_cannot_read_the_requests_fails_none_of_them(shop):
    tfrl.export(logged.offers(), shop.folder, format="litert", epsilon=0)
    shop.poll(), shop.poll()
    assert shop.play(20, {1: 0}) == {1: 20}
    assert outcomes(shop.poll()) == {2: "rolled back"}


def test_two_servers_cannot_share_a_trial(shop):
    with pytest.raises(tfrl.UsageError, match="Another server runs the trials"):
        Traffic(shop.export, DecisionWriter(shop.folder / "log"), OnlineConfig(), trial_share=0.5)
