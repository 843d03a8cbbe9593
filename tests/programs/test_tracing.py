"""What a trace tells about its tensors and variables."""

import pytest
import tensorflow as tf

from tfrl.programs.tracing import is_used

BLOCKS = {
    "plain": lambda body: body(),
    "loop": lambda body: tf.while_loop(lambda x: x < 1, lambda x: [x + body()], [0.0]),
    "conditional": lambda body: tf.cond(tf.random.uniform([]) > 0, body, lambda: 0.0),
    "function": lambda body: tf.function(body, autograph=False)(),
    "nested": lambda body: BLOCKS["conditional"](lambda: BLOCKS["loop"](body)[0]),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_tensor_is_used_from_its_first_reader_on(block):
    seen = []

    def function(x):
        read, unread = x + 1, x + 2

        def body():
            seen.append((is_used(read), is_used(unread)))
            result = 2 * read
            seen.append((is_used(read), is_used(unread)))
            return result

        BLOCKS[block](body)
        seen.append((is_used(read), is_used(unread)))

    tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([]))
    assert seen == [(False, False), (True, False), (True, False)]


def test_an_eager_tensor_counts_as_used():
    assert is_used(tf.constant(1.0))
