"""The token, the health route, the metrics, and the two shortcuts that make the server fast."""

import asyncio
import json
import socket

import numpy as np
import pytest

import tfrl
from tests.serving import logged
from tests.serving.servers import serving
from tfrl.cli import serve
from tfrl.configs.online import OnlineConfig
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.outcomes import Outcome
from tfrl.server.batching import Batcher
from tfrl.server.instances import InstanceReader, copied
from tfrl.server.metrics import Metrics
from tfrl.server.payloads import parse_object
from tfrl.server.records import Recorder
from tfrl.server.traffic import Traffic

TOKEN = "a-token-for-tests"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Of a policy that has seen ages from 20 to 49."""
    rows = [
        {"age": age, "country": ("BR", "US")[age % 2], "action": "ab"[age % 2], "reward": 0}
        for age in range(20, 50)
    ]
    settings = {"updates": 1, "hidden": (), "eval_every": 0, "run_eagerly": True}
    run = tfrl.train("dqn", data=rows, progress=False, **settings)
    return tfrl.export(run.agent, tmp_path_factory.mktemp("export"), format="litert", epsilon=0.5)


@pytest.fixture(scope="module")
def server(export, tmp_path_factory):
    flags = [f"--log={tmp_path_factory.mktemp('log')}", "--missing_reward=unknown"]
    with serving(export, *flags, token=TOKEN) as running:
        yield running


@pytest.mark.parametrize("given", ["", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer é"])
def test_only_the_health_route_answers_without_the_token(server, given):
    headers = {"Authorization": given} if given else {}
    for route, body in ((":predict", {}), (":reward", {}), ("/manifest", None), ("", None)):
        assert server.call(route, body, headers=headers)[0] == 401
    assert server.call(model="/metrics", headers=headers)[0] == 401
    assert server.call(model="/health", headers=headers) == (200, {"status": "ok", "version": 1})


def test_the_metrics_count_what_happened(server):
    answers = server.predict(*({"age": age, "country": "BR"} for age in (20, 30, 49, 50, -1)))
    server.predict({"age": 30, "country": "Peru"})
    rewards = [{"id": answers[i]["id"], "reward": r} for i, r in ((0, 9), (1, 2), (0, -4))]
    server.call(":reward", {"rewards": [*rewards, {"id": "lost", "reward": 1}]})
    assert [server.call(":predict", body)[0] for body in (b"{", None)] == [400, 405]
    expected = {
        ("tfrl_decisions_total", "1"): 6,
        ("tfrl_rewards_total", "1"): 2,
        ("tfrl_mean_reward", "1"): -1,
        ("tfrl_rewards_outstanding",): 4,
        ("tfrl_rewards_refused_total",): 1,
        ("tfrl_features_outside_total", "age"): 2,
        ("tfrl_observations_outside_total", "1"): 3,
        ("tfrl_errors_total", "400"): 1,
        ("tfrl_request_seconds_count", "predict"): 2,
        ("tfrl_version",): 1,
    }
    metrics = server.metrics()
    assert {key: metrics.get(key) for key in expected} == expected


def test_versions_that_share_a_file_get_their_own_rewards():
    metrics = Metrics("zero")
    for version, numbers in ((1, [0, 1]), (2, [2]), (1, [3]), (1, [4]), (2, [5])):
        metrics.decided(version, len(numbers), [f"file-{number}" for number in numbers])
    rewards = {"file-1": 1.0, "file-2": 10.0, "file-4": 100.0, "other-0": 1000.0}
    metrics.reported((decision, Outcome(reward)) for decision, reward in rewards.items())
    read = metrics.registry.get_sample_value
    assert [read("tfrl_mean_reward", {"version": own}) for own in "12"] == [101 / 4, 10 / 2]
    assert read("tfrl_rewards_outstanding") == 3


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--host=0.0.0.0"], None, "Set TFRL_SERVE_TOKEN; or give --allow_unauthenticated"),
        (["--host=::"], None, "Other machines could reach"),
        (["--host=0.0.0.0"], " ", "TFRL_SERVE_TOKEN is empty"),
        (["--host=0.0.0.0"], TOKEN, "it would listen"),
        (["--host=0.0.0.0", "--allow_unauthenticated"], None, "it would listen"),
        (["--host=localhost"], None, "it would listen"),
        (["--trial_share=0.5"], None, "needs --log or --learn"),
        (["--trial_share=20", "--log=x"], None, "between 0 and 1"),
        (["--learn", "--log=x"], None, "Leave out --log"),
        (["--teacher=rules:mine"], None, "--teacher needs --learn"),
    ],
)
def test_the_command_refuses_before_it_listens(monkeypatch, capsys, flags, token, message):
    def refuse(*arguments, **options):
        raise OSError(0, "it would listen")

    monkeypatch.setattr(socket, "create_server", refuse)
    if token:
        monkeypatch.setenv("TFRL_SERVE_TOKEN", token)
    monkeypatch.setattr(serve.binary, "exit_status", lambda work: work())
    try:
        with pytest.raises(tfrl.UsageError, match=message):
            serve.main(["export", *flags])
    finally:
        serve.FLAGS.unparse_flags()


def test_the_quick_reader_and_the_general_one_log_and_give_the_same():
    interface = tfrl.Policy.from_agent(logged.offers()).interface
    quick, general = (InstanceReader(interface, coded=False) for _ in range(2))
    general._plain = None
    recorder = Recorder(interface, with_state=False, with_probabilities=False)

    def read(reader, rows):
        try:
            given = reader(copied(rows))
        except tfrl.UsageError as error:
            return str(error)
        return given.arrays["observation"].tolist(), recorder.inputs(given), given.episodes

    usual = {"zip": "007", "age": 31, "country": "BR", "episode_id": 4}
    assert quick([dict(usual)]).rows
    values = [None, True, 7, -0.5, 2**70, 10**400, 2e38, np.nan, np.inf, [1], {}]
    values += ["", " ", "7", "br", " BR", "Peru", "STRASSE", "n/a"]
    for name in ("zip", "age", "country", "other"):
        for value in values:
            rows = [usual, usual | {name: value}]
            assert read(quick, rows) == read(general, rows)


def test_long_whole_numbers_and_nan_are_read_as_they_were_sent():
    assert parse_object(json.dumps({"id": 2**64 + 1}).encode()) == {"id": 2**64 + 1}
    assert np.isnan(parse_object(b'\xef\xbb\xbf{"age": NaN}')["age"])


@pytest.mark.parametrize("has_fault", [False, True])
def test_joined_requests_get_their_own_answers_and_errors(versions, tmp_path, has_fault):
    traffic = Traffic(versions[1], DecisionWriter(tmp_path), OnlineConfig())
    requests = [[1], [2, "x" if has_fault else 3], [4, 5]]

    async def ask_at_once():
        batcher = Batcher(traffic)
        answers = [
            batcher.predict("sample", [{"observation": [x], "episode_id": own[0]} for x in own])
            for own in requests
        ]
        return await asyncio.gather(*answers, return_exceptions=True)

    answers = asyncio.run(ask_at_once())
    if has_fault:
        assert isinstance(answers.pop(1), tfrl.UsageError)
        del requests[1]
    assert [answer["value"].tolist() for answer in answers] == requests
    assert tfrl.read_log(tmp_path).lengths.tolist() == [*map(len, requests)]
