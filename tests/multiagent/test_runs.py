"""Whole runs in games: self-play, opponents, resuming, the user's own object, and refusals."""

import csv
import functools

import gymnasium
import keras
import numpy as np
import pytest
from mpe2.simple_spread import simple_spread
from pettingzoo.classic.connect_four import connect_four

import tfrl
from tests.multiagent.toy_games import ChanceParallel, ChanceTurns, Nim, Script, Secret, perfect_nim
from tfrl.multiagent.games import Games
from tfrl.multiagent.pool import elo_rating

TINY = {"hidden": (8,), "progress": False, "num_envs": 2}
EAGER = TINY | {"run_eagerly": True}


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    settings = {"rollout_length": 32, "learning_rate": 0.02, "pool_size": 3, "num_envs": 8}
    settings |= {"minibatch_size": 64, "epochs": 10, "entropy_coef": 0, "activation": "tanh"}
    settings |= {"normalize_advantages": True, "random_opening": 0}
    folder = tmp_path_factory.mktemp("nim") / "run"
    return tfrl.train("ppo", Nim, self_play=True, steps=2560, run_dir=folder, **TINY | settings)


def test_self_play_finds_perfect_play_and_evaluation_takes_both_seats(nim):
    result = tfrl.evaluate(nim.agent, Nim, opponent=perfect_nim, episodes=6)
    assert result.returns.tolist() == [1, -1] * 3
    assert (result.wins, result.draws, result.losses) == (3, 0, 3)
    # As the second player it wins unless chance finds the one right opening.
    against_chance = tfrl.evaluate(nim.agent, Nim, opponent="random", episodes=400)
    assert against_chance.returns[::2].min() == 1 and 290 < against_chance.wins < 380


def test_the_pool_is_bounded_and_its_rating_picks_the_best(nim):
    (pool,) = (callback for callback in nim.trainer.callbacks if hasattr(callback, "members"))
    steps = [member.step for member in pool.members]
    assert len(steps) == 3 and (steps[0], steps[-1]) == (0, 2560)
    with (nim.run_dir / "evaluations.csv").open() as file:
        rows = list(csv.DictReader(file))
    ratings = [float(row["mean_rating"]) for row in rows]
    assert nim.trainer.best_score == pytest.approx(max(ratings)) and ratings[-1] > 50
    assert all(
        sum(float(row[f"mean_{k}"]) for k in ("win", "draw", "loss")) > 0.999 for row in rows
    )
    # Both seats make 0 together; against the pool, only the learner's own result counts.
    assert set(nim.episodes.returns) == {-1, 0, 1}


def test_elo_ratings():
    assert elo_rating([100], [20], 40) == pytest.approx(100)
    assert elo_rating([0], [10**6 * 10 / 11], 10**6) == pytest.approx(400, abs=0.01)
    assert elo_rating([0, 200], [30, 10], 40) == pytest.approx(100)
    assert elo_rating([0], [40], 40) == pytest.approx(400 * np.log10(81), abs=0.01)


def test_a_run_its_folder_and_its_export_are_opponents_and_players(nim, tmp_path):
    exported = tfrl.export(nim.agent, tmp_path, format="litert")
    policy = tfrl.Policy.load(exported)
    assert policy.action_value({"observation": 4, "action_mask": [1, 1]})[0] == 1
    for opponent in (nim, nim.run_dir, policy, exported):
        result = tfrl.evaluate(policy, Nim(), opponent=opponent, episodes=2)
        assert result.returns.tolist() == [1, -1]


def flat(state):
    return dict(keras.tree.flatten_with_path(state))


class FailAt(tfrl.Callback):
    def __init__(self, step):
        self.step = step

    def on_update(self, trainer, metrics):
        if trainer.agent.steps == self.step:
            raise RuntimeError("cut off")


@pytest.mark.parametrize(
    ("algo", "game", "settings"),
    [
        ("a2c", ChanceTurns, {"self_play": True, "pool_every": 8, "eval_every": 0}),
        ("dqn", ChanceParallel, {"frozen": "bee", "opponent": "random", "env_backend": "async"}),
        ("ppo", simple_spread.parallel_env, {"central_critic": True}),
    ],
)
def test_a_resumed_run_equals_one_that_was_never_cut(algo, game, settings, tmp_path, caplog):
    own = {
        "a2c": {"rollout_length": 4, "recurrent": "gru", "recurrent_size": 2},
        "dqn": {"train_every": 8, "gradient_steps": 1, "learning_starts": 8, "batch_size": 4},
        "ppo": {"rollout_length": 4, "epochs": 1, "env_kwargs": {"max_cycles": 10}},
    }[algo]
    settings = EAGER | own | {"steps": 24, "eval_episodes": 1, "eval_every": 16} | settings
    whole = tfrl.train(algo, game, **settings)
    with pytest.raises(RuntimeError, match="cut off"):
        tfrl.train(algo, game, run_dir=tmp_path, callbacks=FailAt(16), **settings)
    resumed = tfrl.train(env=game, run_dir=tmp_path, resume=True, progress=False)
    np.testing.assert_equal(flat(resumed.agent.state_dict()), flat(whole.agent.state_dict()))
    assert resumed.episodes.returns.tolist() == whole.episodes.returns.tolist() != []
    assert resumed.trainer.evaluations == whole.trainer.evaluations
    assert "restart" not in caplog.text


def test_a_game_that_fails_leaves_a_run_that_resumes(tmp_path, caplog):
    class Brittle(Nim):
        moves_left = 20

        def move(self, agent, action):
            Brittle.moves_left -= 1
            super().move(agent, action)
            self.rewards[agent] = self.rewards[agent] if Brittle.moves_left else np.nan

    with pytest.raises(tfrl.EnvError, match="a reward that is not finite"):
        tfrl.train("a2c", Brittle, steps=40, run_dir=tmp_path, eval_every=0, **EAGER)
    run = tfrl.train(env=Brittle, run_dir=tmp_path, resume=True, progress=False)
    assert "Saved at step" in caplog.text and "episodes restart" in caplog.text
    assert f"--resume --run_dir={tmp_path}." in caplog.text and run.agent.steps == 40


def test_the_users_instance_is_stepped_itself_beside_faithful_copies():
    class Raise(tfrl.Callback):
        def on_update(self, trainer, metrics):
            trainer.env.set_attr("prize", 7)

    game = Nim()
    game.prize = 5
    settings = EAGER | {"policies": "separate", "eval_every": 20, "eval_episodes": 2}
    run = tfrl.train("a2c", game, steps=20, callbacks=Raise(), **settings)
    assert game.prize == 7 and game.time >= 0 and not game.is_closed
    assert set(abs(run.episodes.info["return_first"])) == {5, 7}
    assert run.trainer.eval_env.get_attr("prize") == (5, 5)


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_changes_under_pettingzoos_wrappers_reach_every_copy(backend):
    game = simple_spread.parallel_env()
    game.unwrapped.max_cycles = 2  # Its own pickle would forget this.
    with Games(game, 2, 0, env_backend=backend) as games:
        assert [len(games.step()) for _ in range(2)] == [0, 2]
        games.envs.set_attr("max_cycles", 1)
        assert len(games.step()) == 2


def test_a_board_under_wrappers_is_restored_in_mid_game():
    first, second = (Games(connect_four.env, 1, 0) for _ in range(2))
    for _ in range(5):
        first.step()
    assert second.load_state_dict(first.state_dict(None)) is None
    assert second.envs.get_attr("board") == first.envs.get_attr("board")


def test_a_frozen_policy_keeps_the_weights_that_it_started_from(tmp_path):
    by_name = {"first": "opener", "second": "other/side"}.get
    first = tfrl.train(
        "a2c", Nim, policies=by_name, steps=20, run_dir=tmp_path, eval_every=0, **EAGER
    )
    second = tfrl.train("a2c", Nim, init_from=tmp_path, frozen=["opener"], steps=20, **EAGER)
    before, after = (
        {k: a.policy_state() for k, a in run.agents.items()} for run in (first, second)
    )
    np.testing.assert_equal(after["opener"], before["opener"])
    assert any((after["other_side"][k] != x).any() for k, x in before["other_side"].items())
    # One policy of several takes only the seats that it was trained for.
    result = tfrl.evaluate(second.agents["other_side"], Nim, opponent=perfect_nim, episodes=4)
    assert result.losses == 4
    with pytest.raises(tfrl.UsageError, match="cannot change"):
        tfrl.train(env=Nim, run_dir=tmp_path, resume=True, policies=str.upper)


@pytest.mark.parametrize(
    ("algo", "game", "settings"),
    [
        ("trpo", Script, {"rollout_length": 8, "critic_epochs": 1, "cg_steps": 2}),
        ("impala", Script, {"rollout_length": 8}),
        ("acer", Script, {"rollout_length": 4, "learning_starts": 0, "replay_ratio": 1}),
        ("nstep_q", Script, {}),
        ("sac", Secret, {"learning_starts": 12, "batch_size": 4, "buffer_size": 99}),
        ("td3", Secret, {"learning_starts": 12, "batch_size": 4, "buffer_size": 99}),
    ],
)
def test_the_other_algorithms_learn_in_a_game(algo, game, settings):
    class Start(tfrl.Callback):
        def on_train_begin(self, trainer):
            self.weights = trainer.agent.policy_state()

    start = Start()
    team = tfrl.train(algo, game, steps=16, callbacks=start, **EAGER | settings).agent
    kernels = {name: x for name, x in team.policy_state().items() if name.endswith("kernel")}
    assert all(np.isfinite(x).all() for x in kernels.values())
    assert any((x != start.weights[name]).any() for name, x in kernels.items())


@pytest.mark.parametrize(
    ("algo", "game", "settings", "message"),
    [
        ("ppo", ChanceTurns, {"policies": "shared"}, "cannot play both ant_0.*bee"),
        ("ppo", Nim, {"policies": "seperate"}, "Did you mean 'separate'"),
        ("ppo", Nim, {"policies": {"first": "a"}}, "name for 'second'"),
        ("ppo", Nim, {"frozen": "first"}, "the policies are shared"),
        ("ppo", Nim, {"frozen": "shared"}, "nothing would learn"),
        ("ppo", Nim, {"frozen": "first", "self_play": True}, "either self_play or frozen"),
        ("ppo", Script, {"self_play": True, "torso": keras.layers.Dense(2)}, "torso of their own"),
        ("ppo", Nim, {"self_play": True, "opponent": "minimax"}, "opponent must be random"),
        ("ppo", Nim(), {"num_workers": 1}, "env_backend=async"),
        ("ppo", Nim(), {"env_backend": "graph"}, "sync or async"),
        ("ppo", Nim(), {"env_kwargs": {"prize": 2}}, "already built"),
        ("dqn", Nim, {"central_critic": True}, "central_critic needs ppo"),
        ("td3", Secret, {"noise": "ou"}, "noise=ou"),
        ("ppo", "CartPole-v1", {"self_play": True}, "need a PettingZoo game"),
        ("ppo", "CartPole-v1", {"central_critic": True}, "central_critic.*one agent, leave"),
        (
            "ppo",
            functools.partial(gymnasium.make, "CartPole-v1"),
            {"self_play": True},
            "PettingZoo",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(algo, game, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algo, game, steps=1, **EAGER | settings)


def broken(base, **members):
    return type("Broken", (base,), members)


def vanish(self, *action):
    self.agents = []
    return {}, {}, {}, {}, {}


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (broken(Script, possible_agents=[]), "possible_agents"),
        (broken(Script, observe=lambda self, agent: np.zeros(1)), r"For a: .*shape \(1,\)"),
        (broken(Script, observe=lambda self, agent: np.full(4, np.nan)), "gave a an observation"),
        (broken(Script, _was_dead_step=lambda self, action: None), "keeps c after its end"),
        (broken(Script, step=vanish), "without a last turn for a"),
        (broken(Nim, observe=lambda *_: {"observation": 1, "action_mask": [0, 0]}), "no action"),
        (broken(Secret, step=vanish), "blind left the game"),
        (broken(Secret, step=lambda self, actions: ({}, {}, {}, {})), "step must return"),
    ],
)
def test_a_game_that_breaks_its_interface_is_told_how(game, message):
    with pytest.raises(tfrl.TfrlError, match=message):
        tfrl.train("a2c", game, steps=10, **EAGER)


@pytest.mark.parametrize(("move", "message"), [(0, "outside Discrete"), (2, "mask forbids")])
def test_an_opponents_illegal_move_is_refused(move, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.evaluate(lambda *_: 1, Nim, opponent=lambda *_: move, episodes=2)
