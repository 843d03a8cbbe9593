"""Small convolutions as matrix products."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tfrl.programs.program import Program, _rewritten

# The image's height and width, the kernel's, and the options.
FORMS = [
    ((1, 9), (1, 3), {"strides": 1, "padding": "VALID"}),
    ((5, 6), (3, 2), {"strides": 1, "padding": "SAME"}),
    ((8, 7), (3, 4), {"strides": (2, 3), "padding": "SAME"}),
    ((8, 7), (2, 2), {"strides": 3, "padding": "VALID"}),
    ((7, 7), (3, 2), {"strides": 1, "padding": "SAME", "dilations": (2, 3)}),
]


def results_and_gradients(*tensors):
    found = []
    for (*_, options), image, kernel in zip(FORMS, tensors[::2], tensors[1::2], strict=True):
        with tf.GradientTape() as tape:
            tape.watch([image, kernel])
            result = tf.nn.conv2d(image, kernel, **options)
            loss = tf.reduce_sum(tf.sin(result))
        found += [result, *tape.gradient(loss, [image, kernel])]
    return found


def test_results_and_gradients_equal_xlas_own_convolutions(caplog):
    rng = np.random.default_rng(0)
    shapes = [shape for size, taps, _ in FORMS for shape in ((3, *size, 2), (*taps, 2, 4))]
    arrays = [np.float32(rng.normal(size=shape)) for shape in shapes]
    program = Program(results_and_gradients, list(map(tf.TensorSpec, shapes)), xla=True)
    expected = tf.function(results_and_gradients, jit_compile=True, autograph=False)(*arrays)
    for ours, theirs in zip(program(*arrays), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert "cannot rewrite" not in caplog.text

    if not tf.config.get_visible_devices("GPU"):
        *_, body, _ = _rewritten(program._traced, xla=True, bfloat16=False)
        read = [*body.ret.values(), *(name for node in body.node_def for name in node.input)]
        convolutions = {node.name for node in body.node_def if node.op.startswith("Conv")}
        assert len(convolutions) == 3 * len(FORMS)
        assert not convolutions & {name.partition(":")[0] for name in read}


@pytest.mark.skipif(bool(tf.config.get_visible_devices("GPU")), reason="There XLA always runs.")
@pytest.mark.parametrize(
    ("layer", "length", "is_compiled"),
    [
        (lambda: keras.layers.Conv1D(4, 3, padding="causal"), 16, True),
        (lambda: keras.layers.Conv1D(4, 3), 4000, False),
        (lambda: keras.layers.DepthwiseConv1D(3), 16, False),
    ],
)
def test_only_a_large_or_unusual_convolution_turns_xla_off(layer, length, is_compiled):
    spaces = tfrl.Spaces(Box(-1, 1, (length, 2)), Discrete(2))
    agent = tfrl.A2C(spaces, torso=lambda: keras.Sequential([layer(), keras.layers.Flatten()]))
    agent.prepare(1)
    assert agent.compiler.use_xla == is_compiled
