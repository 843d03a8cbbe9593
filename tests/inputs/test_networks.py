import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.inputs.toys import ENCODE, JOB, TINY, Depot, network
from tfrl.models.encoder import ObservationEncoder

RNG = np.random.default_rng(0)
ACTION = spaces.Discrete(2)
GRAPH = spaces.Graph(JOB, spaces.Box(-1, 1, (2,)))


def encoded(space, encode, batch, action=ACTION):
    encoder = ObservationEncoder(tfrl.Spaces(space, action, encode=encode))
    return encoder, encoder(batch)


def random_graph(count):
    links = RNG.integers(0, count, (2 * count, 2))
    return spaces.GraphInstance(RNG.random((count, 2)), RNG.random((2 * count, 2)), links)


def scores(model, observation):
    is_q = isinstance(model, tfrl.QModel)
    return (model.predict_q if is_q else model.predict_probabilities)(observation)


def test_each_element_of_a_multidiscrete_has_its_own_ids_and_a_box_shares_them():
    ids = np.array([[1, 1], [3, 0]])
    encoder, got = encoded(spaces.MultiDiscrete([3, 2], start=[1, 0]), "embed:5", ids)
    table = encoder.embeddings["observation"].table.numpy()
    assert table.shape == (5, 5)
    np.testing.assert_array_equal(got, table[[[0, 4], [2, 3]]])
    encoder, got = encoded(spaces.Box(0, 3, (2,), np.int64), "embed", ids)
    np.testing.assert_array_equal(got, encoder.embeddings["observation"].table.numpy()[ids])


def test_each_channel_of_a_grid_has_its_own_symbols():
    grid = RNG.integers(0, 10, (2, 3, 4, 2))
    encoder, got = encoded(spaces.Box(0, 9, (3, 4, 2), np.uint8), "symbols:3", grid)
    table = encoder.embeddings["observation"].table.numpy()
    expected = np.concatenate([table[grid[..., 0]], table[10 + grid[..., 1]]], -1)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("axes", "order"), [("HWC", (0, 1, 2)), ("CHW", (1, 2, 0)), ("WCH", (2, 0, 1))]
)
def test_an_image_has_the_stated_axes_and_its_bounds_as_its_range(axes, order):
    pixels = RNG.uniform(-1, 3, (1, 2, 3, 4))
    _, got = encoded(spaces.Box(-1, 3, (2, 3, 4)), f"image:{axes}", pixels)
    np.testing.assert_allclose(got[0], (pixels[0].transpose(order) + 1) / 4, atol=1e-6)


def test_stated_images_are_convolved_and_symbols_only_on_request():
    def kernels(space, encode, **options):
        model = network("q", space, ACTION, encode, **options)
        return [tuple(weight.shape) for weight in model.weights if len(weight.shape) == 4]

    codes = spaces.Box(0, 9, (7, 7, 3), np.uint8)
    assert kernels(spaces.Box(0, 1, (6, 5, 7)), "image:CHW") == [(3, 3, 6, 16)]
    assert kernels(codes, "symbols") == kernels(codes, "raw") == []
    assert kernels(codes, "symbols:2", cnn="small") == [(3, 3, 6, 16)]


def test_raw_values_skip_the_normaliser_and_an_ignored_part_leaves_no_trace():
    space = spaces.Tuple([JOB, spaces.Text(3), JOB, spaces.Discrete(9)])
    values = RNG.uniform(900, 1000, (50, 2)).astype(np.float32)
    batch = (values, ["a"] * 50, values, np.arange(50) % 9)
    encoder, _ = encoded(space, {1: "ignore", 2: "raw", 3: "raw"}, batch)
    encoder.update(batch, np.ones(50, np.float32))
    normalised, raw, number = encoder(batch)
    np.testing.assert_allclose(normalised, (values - values.mean(0)) / values.std(0), atol=1e-3)
    np.testing.assert_array_equal(raw, values)
    np.testing.assert_array_equal(number, batch[3])


def test_items_and_edges_share_statistics_that_padding_does_not_enter():
    graphs = [random_graph(2), random_graph(3)]
    graphs = [g._replace(edges=g.edges[:2], edge_links=np.array([[0, 1], [1, 0]])) for g in graphs]
    encoder, _ = encoded(GRAPH, "set:5", graphs)
    encoder.update(graphs, np.ones(2, np.float32))
    for name, field in (("observation_items", "nodes"), ("observation_edges", "edges")):
        real = np.concatenate([getattr(graph, field) for graph in graphs])
        np.testing.assert_allclose(encoder.normalizers[name].mean, real.mean(0), 1e-5)
        np.testing.assert_allclose(encoder.normalizers[name].variance, real.var(0), 1e-4)
    got = encoder(graphs)
    assert not got["items"].numpy()[0, 2:].any()
    assert np.count_nonzero(got["edges"].numpy().any(-1)) == 4


def test_an_items_choices_are_one_hot_unless_they_are_many():
    item = spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.Discrete(50_000))
    encoder, got = encoded(spaces.Sequence(item), "set:2", [[{"a": [1, 2], "b": 7}]])
    vector = encoder.embeddings["observation_items_b"].table.numpy()[7]
    np.testing.assert_array_equal(got["items"][0, 0], [0, 1, 0, 0, 1, *vector])


@pytest.mark.parametrize("kind", ["policy", "q"])
def test_reordering_nodes_reorders_the_choice_and_edges_matter(kind):
    options = {"dueling": True, "quantiles": 2} if kind == "q" else {}
    model = network(kind, GRAPH, spaces.Discrete(8), "pointer:7", **options)
    graph, order = random_graph(5), np.array([3, 0, 4, 1, 2])
    moved = graph._replace(nodes=graph.nodes[order], edge_links=np.argsort(order)[graph.edge_links])
    turned = graph._replace(edge_links=graph.edge_links[:, ::-1])
    relabelled = graph._replace(edges=-graph.edges)
    before, after, *others = scores(model, [graph, moved, turned, relabelled])
    assert len(np.unique(before[:5].round(4))) == 5
    np.testing.assert_allclose(after, before[[*order, 5, 6, 7]], 1e-4, 1e-5)
    for other in others:
        assert np.abs(other[:5] - before[:5]).max() > 1e-3
    # Two slots are padding, and the last action chooses no node.
    assert before[5:7].tolist() == [-np.inf if kind == "q" else 0] * 2
    assert before[7] not in (0, -np.inf)


@pytest.mark.parametrize("kind", ["policy", "q"])
def test_padding_changes_nothing_in_amount_content_or_place(kind):
    options = {"dueling": True} if kind == "q" else {}
    tight, loose = (network(kind, GRAPH, spaces.Discrete(n), "pointer", **options) for n in (4, 9))
    graph = random_graph(4)
    padded = loose.spaces.observation_layout.by_name(graph)
    padded = {name.removeprefix("observation_"): array for name, array in padded.items()}
    padded["items"][4:] = padded["edges"][4:] = padded["links"][:, 4:] = 1e30
    shifted = {
        name: np.roll(array, 3, (0, 1) if name in ("edges", "links") else 0)
        for name, array in padded.items()
    }
    expected, value = scores(tight, graph), tight.action_value(graph)[1]
    for observation, first in ((graph, 0), (padded, 0), (shifted, 3)):
        np.testing.assert_allclose(scores(loose, observation)[first:][:4], expected, 1e-4, 1e-5)
        np.testing.assert_allclose(loose.action_value(observation)[1], value, 1e-4, 1e-5)


def test_rows_of_a_box_are_a_set_and_its_action_mask_moves_with_them():
    space = spaces.Dict(rows=spaces.Box(0, 1, (4, 2)), action_mask=spaces.MultiBinary(4))
    model = network("policy", space, spaces.Discrete(4), {"rows": "pointer"})
    observation = {"rows": RNG.random((4, 2)), "action_mask": np.array([1, 0, 1, 1])}
    moved = {key: value[::-1] for key, value in observation.items()}
    before = scores(model, observation)
    assert before[1] == 0 and len(np.unique(before.round(4))) == 4
    np.testing.assert_allclose(scores(model, moved), before[::-1], 1e-4)


def test_exploring_never_points_at_padding_nor_past_a_mask():
    model = network("q", spaces.Sequence(JOB), spaces.Discrete(6), "pointer")
    model.epsilon.assign(1.0)
    model.seed(0)
    mask = np.tile([0, 1, 1, 1, 1, 1], (200, 1))
    step = model.step([RNG.random((3, 2))] * 200, action_mask=mask)
    assert set(step.action) == {1, 2}
    np.testing.assert_allclose(step.log_prob, np.log(0.5), 1e-6)
    with pytest.raises(tfrl.UsageError, match="no item that the action may choose"):
        model.step(())


def test_a_q_target_never_comes_from_padding_and_is_finite_for_an_empty_set():
    own = tfrl.Spaces(spaces.Sequence(JOB), spaces.Discrete(4), encode="pointer")
    agent = tfrl.DQN(own, buffer_size=256, normalize_observations=False, **TINY)
    # Padding has no features, and real items score far below it.
    agent.model.q_head.score.kernel.assign(-np.ones((64, 1)))
    agent.prepare(1)
    layout, jobs = agent.spaces.observation_layout, RNG.uniform(500, 1000, (2, 2))
    batch = layout.unflatten([tf.constant(part) for part in layout.flatten([jobs, ()])])
    unmasked = agent.model(batch).numpy()
    assert unmasked[0].argmax() >= 2
    expected = [unmasked[0, :2].max(), unmasked[1].max()]
    np.testing.assert_allclose(agent.bootstrap(batch, None)[:, 0], expected, 1e-5)


class Scorer(keras.layers.Layer):
    def __init__(self, per_item=True, **kwargs):
        super().__init__(**kwargs)
        self.per_item, self.dense = per_item, keras.layers.Dense(3)

    def build(self, shapes):
        self.dense.build(shapes["jobs"]["items"])

    def call(self, inputs):
        Scorer.shapes = keras.tree.map_structure(lambda part: list(part.shape)[1:], inputs)
        return [self.dense(inputs["jobs"]["items"])] * self.per_item + [inputs["customer"]["id"]]


def test_a_users_torso_gets_each_key_in_its_form_and_can_feed_the_pointer():
    own = tfrl.make_env(Depot, encode=ENCODE).spaces
    model = tfrl.PPO(own, torso=Scorer).model
    assert Scorer.shapes == {
        "clock": [1],
        "customer": {"id": [2]},
        "grid": [3, 3, 8],
        "jobs": {"items": [4, 2], "mask": [4]},
        "roads": {"items": [3, 2], "mask": [3], "edges": [3, 3, 2]},
    }
    observation = Depot().reset(seed=0)[0] | {"jobs": RNG.uniform(0, 50, (3, 2))}
    moved = observation | {"jobs": observation["jobs"][::-1]}
    np.testing.assert_allclose(scores(model, moved)[2::-1], scores(model, observation)[:3], 1e-5)
    with pytest.raises(tfrl.UsageError, match=r"one tensor of shape \(batch, 4, features\)"):
        tfrl.PPO(own, torso=lambda: Scorer(per_item=False))


def test_a_built_model_cannot_take_other_choices():
    own = tfrl.Spaces(spaces.Discrete(9), ACTION)
    model = network("policy", own.observation, ACTION, None)
    with pytest.raises(tfrl.UsageError, match="built with encode={}"):
        tfrl.PPO(own, model=model, encode="embed")


def test_a_code_outside_its_bounds_is_refused():
    model = network("q", spaces.Box(0, 9, (2, 2), np.uint8), ACTION, "symbols")
    with pytest.raises(tfrl.UsageError, match="holds 10, outside"):
        model.step(np.full((2, 2), 10, np.uint8))


def test_cloning_a_pointer_spreads_no_chance_over_padding():
    own = tfrl.Spaces(spaces.Sequence(JOB), spaces.Discrete(6), encode="pointer")
    agent, jobs = tfrl.BC(own, **TINY), RNG.random((2, 2))
    layout = agent.spaces.observation_layout
    observation = layout.unflatten([tf.constant(part) for part in layout.flatten([jobs])])
    steps = agent.model.example_batch(1).replace(observation=observation, info={})
    expected = -np.log(scores(agent.model, jobs)[0])
    np.testing.assert_allclose(agent.loss(steps.map(lambda part: part[None])), expected, 1e-4)
    assert expected == pytest.approx(np.log(2), abs=0.1)
