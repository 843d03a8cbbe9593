import collections
import dataclasses
import enum
import functools
import itertools
import multiprocessing
import pathlib
import random
import threading

import gymnasium
import numpy as np
import pytest

import tfrl
from tests.envs.toys import MODES, Counter, Doomed, GlobalNoise, Rebuilt, counted, play, vector
from tfrl.runs.archive import read_archive, write_archive


@pytest.fixture
def stored(tmp_path):
    """The state of some environments, as it comes back from a checkpoint's file."""

    def through_a_file(envs, *failure):
        write_archive(tmp_path / "state.npz", envs.state_dict(*failure))
        return read_archive(tmp_path / "state.npz")

    return through_a_file


def wander(envs, steps, seed):
    """Everything that the environments give for seeded random actions."""
    space, seen = gymnasium.vector.utils.batch_space(envs.spaces.action, envs.num_envs), []
    space.seed(seed)
    for _ in range(steps):
        envs.step([space.sample()])
        seen.append([array.copy() for array in envs.arrays.all()])
    return seen


@pytest.mark.parametrize("backend", ["sync", "async", *MODES])
def test_new_environments_go_on_as_the_stored_ones_do(backend, stored):
    def make(seed):
        if backend in MODES:
            return tfrl.make_env(vector([lambda: gymnasium.make("CartPole-v1")] * 2, backend))
        return tfrl.make_env("CartPole-v1", num_envs=3, env_backend=backend, seed=seed)

    with make(0) as envs, make(7) as others:
        play(envs, 9)
        state = stored(envs)
        expected = play(envs, 30)
        assert others.load_state_dict(state) is None
        assert play(others, 30) == expected
    assert any(row[3] for row in expected[0])


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("Hopper-v5", "mujoco"),
        ("Ant-v5", "mujoco"),
        ("ALE/Pong-v5", "ale_py"),
        ("Taxi-v4", "numpy"),
    ],
)
def test_a_simulator_goes_on_bit_for_bit_and_saving_leaves_no_trace(name, module, stored):
    pytest.importorskip(module)
    with tfrl.make_env(name) as saved, tfrl.make_env(name) as twin, tfrl.make_env(name) as resumed:
        # Many moments, because Atari repeats the previous action at one step in four.
        for moment in range(12):
            state = stored(saved)
            assert resumed.load_state_dict(state) is None
            expected = wander(twin, 5, moment)
            np.testing.assert_equal(wander(saved, 5, moment), expected)
            np.testing.assert_equal(wander(resumed, 5, moment), expected)


def test_a_simulator_that_cannot_be_saved_is_named_and_starts_new_episodes(stored):
    pytest.importorskip("Box2D")
    with tfrl.make_env("LunarLander-v3") as envs, tfrl.make_env("LunarLander-v3") as others:
        assert others.load_state_dict(stored(envs)) is None
        np.testing.assert_equal(wander(others, 9, 0), wander(envs, 9, 0))
        assert "env.world" in others.load_state_dict(stored(envs))
        for each in (envs, others):
            each.reset(3)
        np.testing.assert_equal(wander(others, 9, 0), wander(envs, 9, 0))


def test_what_an_environments_own_pickle_leaves_out_is_saved(stored):
    envs, others = tfrl.make_env(Rebuilt(100)), tfrl.make_env(Rebuilt(100))
    play(envs, 7)
    assert others.load_state_dict(stored(envs)) is None
    assert play(others, 1) == [[(7, 8, 8, False, False)]]


def test_a_global_generator_goes_on_too(stored):
    envs = tfrl.make_env(GlobalNoise)
    play(envs, 6)
    state, expected = stored(envs), (play(envs, 5), random.random())
    others = tfrl.make_env(GlobalNoise)
    assert others.load_state_dict(state) is None
    assert (play(others, 5), random.random()) == expected


class Client(Counter):
    """Its count lives in one outside simulator."""

    simulator = collections.Counter()

    def reset(self, **options):
        self.simulator["position"] = 0
        return super().reset(**options)

    def step(self, action):
        self.simulator.update(["position", "steps"])
        return super().step(action)

    def observe(self):
        return np.array([self.simulator["position"]], np.float32)


@pytest.mark.parametrize("limit", [2, 3, 4, 100])
def test_saving_never_steps_an_outside_simulator_and_a_resume_finds_it_out(limit, stored):
    Client.simulator.clear()
    envs = tfrl.make_env(Client(limit))
    rows = []
    for _ in range(12):
        rows += play(envs, 5)[0]
        state = stored(envs)
    assert rows == counted(60, limit) and Client.simulator["steps"] == 60
    assert "lies outside it" in tfrl.make_env(Client(limit)).load_state_dict(state)


def make_shop(pay, config):
    """A class as a script defines it, with objects of all kinds in its state."""

    class Mood(enum.Enum):
        CALM, BUSY = 1, 2

    @dataclasses.dataclass
    class Order:
        size: int

    class Shop(Counter):
        def __init__(self):
            super().__init__(limit=100)
            self.config, self.lock = config, threading.Lock()
            self.price = lambda: pay
            self.grid = np.zeros((2, 2))
            self.row = self.grid[0]
            self.orders = collections.deque(maxlen=2)

        def step(self, action):
            self.grid += 1
            self.newest, self.mood = Order(self.count), Mood.BUSY
            self.orders.append(self.newest)
            observation, _, *rest = super().step(action)
            return observation, self.price() * self.config["level"], *rest

    return Shop, Order, Mood


def test_the_code_and_the_objects_handed_in_go_on_from_the_stored_state(stored, tmp_path):
    envs = tfrl.make_env(make_shop(1, {"level": 1})[0])
    play(envs, 6)
    state, config = stored(envs), {"level": 1}
    assert b"tfrl" not in (tmp_path / "state.npz").read_bytes()
    shop_class, order_class, mood_class = make_shop(5, config)
    shop = shop_class()
    others = tfrl.make_env(shop)
    assert "its code has changed" in others.load_state_dict(state)
    assert list(shop.orders) == [order_class(4), order_class(5)] and shop.mood is mood_class.BUSY
    assert shop.newest is shop.orders[-1]
    config["level"] = 2
    assert play(others, 1)[0][0][1:] == (10, 7, False, False)
    assert shop.row.tolist() == [7, 7] and len(shop.orders) == 2


class Paying(Counter):
    def __init__(self, pay=1):
        super().__init__(limit=100)
        self.pay, self.level = pay, 1

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay * self.level, *rest


def test_an_edited_setting_is_kept_and_one_that_changed_in_the_run_is_restored(stored, caplog):
    envs = tfrl.make_env(first := Paying(1))
    play(envs, 6)
    first.level = 3
    others = tfrl.make_env(lambda: Paying(5))
    assert others.load_state_dict(stored(envs)) is None
    assert play(others, 1) == [[(6, 15, 7, False, False)]]
    assert "env.pay" in caplog.text and "the values handed in" in caplog.text


CONFIG = {"target": 0}
# Ways to come by a value. The names in them say nothing of whether it is drawn.
DRAWS = {
    "bare function": lambda uniform=random.uniform: uniform(0, 1),
    "system": lambda: random.SystemRandom().random(),
    "array": lambda: np.random.default_rng().random(3),
    "die": lambda: random.SystemRandom().randrange(6),
    "set": lambda: {random.random()},
}
EDITS = {
    "number": lambda: CONFIG["target"],
    "seeded": lambda: np.random.default_rng(CONFIG["target"]).random(3),
    "member": lambda: list(gymnasium.vector.AutoresetMode)[CONFIG["target"]],
    "path": lambda: pathlib.Path(str(CONFIG["target"])),
}


class Targeted(Counter):
    sources = DRAWS["bare function"], EDITS["number"]

    def __init__(self):
        super().__init__(limit=100)
        self.rng = np.random.default_rng(0)
        self.first, self.second = (source() for source in self.sources)


@pytest.mark.parametrize("given", ["class", "instance", "wrapped", "vector"])
def test_whatever_is_drawn_comes_back_and_whatever_is_edited_stays(given, stored, monkeypatch):
    make = {
        "class": lambda: Targeted,
        "instance": Targeted,
        "wrapped": lambda: gymnasium.wrappers.TimeLimit(Targeted(), 50 + CONFIG["target"]),
        "vector": lambda: lambda: vector([Targeted], "NEXT_STEP"),
    }[given]
    for sources in itertools.product(DRAWS.values(), EDITS.values()):
        monkeypatch.setattr(Targeted, "sources", sources)
        monkeypatch.setitem(CONFIG, "target", 0)
        envs = tfrl.make_env(make())
        play(envs, 5)
        CONFIG["target"] = 1
        others = tfrl.make_env(make())
        assert others.load_state_dict(stored(envs)) is None
        np.testing.assert_equal(others.get_attr("first"), envs.get_attr("first"))
        np.testing.assert_equal(others.get_attr("second"), (sources[1](),))
        assert others.get_attr("count") == (5,)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_stays_beside_a_draw_or_a_count_in_the_same_dict(edit, stored, monkeypatch):
    class Mixed(Counter):
        def __init__(self):
            super().__init__(limit=100)
            self.task = {"drawn": random.random(), "nested": {"set": EDITS[edit]()}}
            self.tally = {"steps": 0, "set": EDITS[edit]()}

        def step(self, action):
            self.tally["steps"] += 1
            return super().step(action)

    envs = tfrl.make_env(Mixed)
    play(envs, 5)
    monkeypatch.setitem(CONFIG, "target", 1)
    others, wanted = tfrl.make_env(Mixed), EDITS[edit]()
    assert others.load_state_dict(stored(envs)) is None
    task = {"drawn": envs.get_attr("task")[0]["drawn"], "nested": {"set": wanted}}
    np.testing.assert_equal(others.get_attr("task"), (task,))
    np.testing.assert_equal(others.get_attr("tally"), ({"steps": 5, "set": wanted},))


def test_what_an_earlier_episode_left_in_a_dict_is_no_edit(stored, caplog):
    class Scored(Paying):
        def reset(self, **options):
            self.tally = {"steps": 0}
            return super().reset(**options)

    first, second = Scored(), Scored()
    first.tally, second.tally = {"steps": 3}, {"steps": 8}
    assert tfrl.make_env(second).load_state_dict(stored(tfrl.make_env(first))) is None
    assert second.tally == {"steps": 0} and not caplog.text


def test_a_value_set_over_a_draw_is_named_on_an_instance_and_kept_in_a_function(stored, caplog):
    def by_hand():
        env = Targeted()
        env.first = 7
        return env

    state = stored(tfrl.make_env(Targeted))
    tfrl.make_env(Targeted).load_state_dict(state)
    assert not caplog.text
    tfrl.make_env(by_hand()).load_state_dict(state)
    assert "draws env.first" in caplog.text and "set it in a function" in caplog.text
    others = tfrl.make_env(by_hand)
    others.load_state_dict(state)
    assert others.get_attr("first") == (7,)


def test_a_drawn_value_that_is_fixed_two_resumes_later_is_an_edit(stored, monkeypatch):
    first, second = tfrl.make_env(Targeted), tfrl.make_env(Targeted)
    second.load_state_dict(stored(first))
    monkeypatch.setattr(Targeted, "sources", (lambda: 7, EDITS["number"]))
    third = tfrl.make_env(Targeted)
    third.load_state_dict(stored(second))
    assert third.get_attr("first") == (7,)


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_an_instance_that_cannot_be_built_again_gets_a_question(backend, stored):
    make = functools.partial(tfrl.make_env, env_backend=backend)
    state = stored(tfrl.make_env(Paying(1)))
    with make(Paying(5)) as envs, pytest.raises(tfrl.UsageError, match=r"env\.pay.*env=lambda"):
        envs.load_state_dict(state)


class Sliding(Counter):
    """Pays its position, which lies in a `box` and is not observed."""

    def __init__(self, make_box):
        super().__init__(limit=20)
        self.box = make_box()

    def reset(self, **options):
        self.box[0] = 0
        return super().reset(**options)

    def step(self, action):
        self.box[0] += 1
        observation, _, *rest = super().step(action)
        return observation, float(self.box[0]), *rest


def test_a_position_in_a_rect_goes_on(stored):
    pygame = pytest.importorskip("pygame")

    def make():
        env = Sliding(lambda: pygame.Rect(0, 0, 1, 1))
        env.screen, env.clock = pygame.Surface((2, 2)), pygame.time.Clock()
        return env

    envs, others = tfrl.make_env(make), tfrl.make_env(make)
    (before,) = play(envs, 14)
    assert others.load_state_dict(stored(envs)) is None
    assert sum(row[1] for row in before + play(others, 6)[0]) == 210


def test_a_sprite_goes_on_and_one_that_cannot_is_named(stored):
    pygame = pytest.importorskip("pygame")
    first, second = Counter(), Counter()
    for env in (first, second):
        env.player = pygame.sprite.Sprite()
        env.player.box, env.player.picture = pygame.Rect(0, 0, 1, 1), pygame.Surface((2, 2))
    envs, others = tfrl.make_env(first), tfrl.make_env(second)
    play(envs, 1)
    first.player.box.x = 4
    assert others.load_state_dict(stored(envs)) is None and second.player.box.x == 4
    first.later = [pygame.Surface((2, 2))]
    assert "env.later cannot be saved" in others.load_state_dict(stored(envs))


def test_outside_state_that_shows_only_in_rewards_is_found_out(stored):
    outside = [0]

    class Outside(Sliding):
        box = property(lambda self: outside, lambda self, box: None)

    envs = tfrl.make_env(lambda: Outside(list))
    play(envs, 14)
    assert "lies outside it" in tfrl.make_env(lambda: Outside(list)).load_state_dict(stored(envs))


class OwnState(Counter):
    def __init__(self):
        super().__init__(limit=100)
        self.pipe = multiprocessing.Pipe()

    def state_dict(self):
        return {"count": self.count, "history": np.arange(3)}

    def load_state_dict(self, state):
        self.count, self.history = state["count"], state["history"]


def test_an_environments_own_state_needs_no_pickle(stored):
    def make():
        return tfrl.make_env(lambda: gymnasium.wrappers.TimeLimit(OwnState(), 7))

    envs, others = make(), make()
    play(envs, 6)
    state = stored(envs)
    assert state["each"]["0"]["pickle"] is None
    assert others.load_state_dict(state) is None
    assert play(others, 1) == [[(6, 7, 7, False, True)]]


def test_a_connection_is_named_and_left_alone(stored):
    first, second = Counter(), Counter()
    (first.pipe, _), (second.pipe, other_end) = multiprocessing.Pipe(), multiprocessing.Pipe()
    envs = tfrl.make_env(first)
    play(envs, 1)
    assert "env.pipe cannot be saved" in tfrl.make_env(second).load_state_dict(stored(envs))
    second.pipe.send("still open")
    assert other_end.recv() == "still open"


@pytest.mark.parametrize("how", ["exit", "raise"])
def test_after_a_worker_has_failed_the_state_says_so(how, stored):
    envs = tfrl.make_env(Doomed(how), env_backend="async")
    with pytest.raises(tfrl.EnvError):
        play(envs, 1)
    assert tfrl.make_env(Counter).load_state_dict(stored(envs)) == "its workers had ended"


def test_after_a_failure_only_finite_numbers_are_restored(stored):
    first, second = Paying(), Paying()
    envs = tfrl.make_env(first)
    play(envs, 2)
    first.level, first.pay = 4, np.nan
    assert tfrl.make_env(second).load_state_dict(stored(envs, "it gave NaN")) == "it gave NaN"
    assert (second.level, second.pay) == (4, 1)
