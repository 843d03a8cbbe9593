"""A ready encoder-decoder that meets the `Decoder` protocol, and its GRU."""

from typing import Any

import keras
import tensorflow as tf
from keras import initializers, layers

from tfrl.configs.sequence import AttentionConfig
from tfrl.text.protocol import IMPOSSIBLE, Step


class AttentionDecoder(keras.Model):
    """A bidirectional GRU encoder and a GRU decoder with global attention.

    `a = softmax(h W m)`, `features = tanh(W_c [h; sum_s a_s m_s])` for decoder state h and encoded
    source m (Luong et al. 2015, "Effective Approaches to Attention-based Neural Machine
    Translation"). Features are not fed back, so training attends to all steps in one product. It
    computes in float32 under any dtype policy.

    Args:
        source_size: The number of source ids.
        target_size: The number of target ids.
        source_pad: The id with which inputs `[batch, time]` are padded at the end.
        seed: Decides the first weights.
        name: As for `keras.Model`.
        **settings: The fields of `AttentionConfig`, such as `hidden` and `embedding`.

    Examples:
        >>> decoder = sequence.AttentionDecoder(source_size=7, target_size=7, hidden=32)
    """

    def __init__(
        self,
        source_size: int,
        target_size: int,
        *,
        source_pad: int = 0,
        seed: int = 0,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.config = config = AttentionConfig.from_dict(settings)
        self.source_size, self.target_size, self.source_pad = source_size, target_size, source_pad
        seeds = iter(range(100 * seed, 100 * (seed + 1)))

        def embedding(size: int) -> layers.Layer:
            normal = initializers.RandomNormal(stddev=0.3, seed=next(seeds))
            return layers.Embedding(
                size, config.embedding, embeddings_initializer=normal, dtype="float32"
            )

        def dense(units: int, **options: Any) -> layers.Layer:
            glorot = initializers.GlorotUniform(next(seeds))
            return layers.Dense(units, kernel_initializer=glorot, dtype="float32", **options)

        def gru() -> Gru:
            return Gru(config.embedding, config.hidden, seed=next(seeds))

        self.source_embedding = embedding(source_size)
        self.forward_encoder = gru()
        self.backward_encoder = gru()
        self.memory = dense(config.hidden)
        self.keys = dense(config.hidden, use_bias=False)
        self.bridge = dense(config.hidden, activation="tanh")
        self.target_embedding = embedding(target_size)
        self.recurrence = gru()
        self.combine = dense(config.hidden, activation="tanh")
        self.head = dense(target_size)
        self.dropout = layers.Dropout(config.dropout, seed=next(seeds), dtype="float32")
        example = tf.zeros([1, 1], tf.int32)
        self((example, example))

    def start(self, inputs: tf.Tensor, training: bool = False) -> dict[str, tf.Tensor]:
        is_token = tf.not_equal(inputs, self.source_pad)
        lengths = tf.reduce_sum(tf.cast(is_token, tf.int32), 1)

        # With the padding kept last in both directions, the GRUs need no mask.
        def reverse(rows: tf.Tensor) -> tf.Tensor:
            return tf.reverse_sequence(rows, lengths, seq_axis=1)

        embedded = self.dropout(self.source_embedding(inputs), training=training)
        backward = reverse(self.backward_encoder(reverse(embedded)))
        encoded = tf.concat([self.forward_encoder(embedded), backward], -1)
        encoded *= tf.cast(is_token, encoded.dtype)[..., None]
        return {
            "hidden": self.bridge(encoded[:, 0]),
            "keys": self.keys(encoded),
            "memory": self.memory(encoded),
            "is_token": is_token,
        }

    def step(self, token: tf.Tensor, state: dict[str, tf.Tensor], training: bool = False) -> Step:
        hidden = self.recurrence.step(self.target_embedding(token), state["hidden"])
        logits, features = self._attend(hidden[:, None], state, training)
        return Step(logits[:, 0], features[:, 0], {**state, "hidden": hidden})

    def unroll(
        self, tokens: tf.Tensor, state: dict[str, tf.Tensor], training: bool = False
    ) -> Step:
        hidden = self.recurrence(self.target_embedding(tokens), state["hidden"])
        return Step(*self._attend(hidden, state, training), {**state, "hidden": hidden[:, -1]})

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor], training: bool = False) -> tf.Tensor:
        """Logits `[batch, time, target_size]` for the pair (source, previous target tokens)."""
        source, previous = inputs
        return self.unroll(previous, self.start(source, training), training).logits

    def _attend(
        self, hidden: tf.Tensor, state: dict[str, tf.Tensor], training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.matmul(hidden, state["keys"], transpose_b=True) * self.config.hidden**-0.5
        weights = tf.nn.softmax(tf.where(state["is_token"][:, None], scores, IMPOSSIBLE))
        features = self.combine(tf.concat([hidden, tf.matmul(weights, state["memory"])], -1))
        return self.head(self.dropout(features, training=training)), features


class Gru(keras.layers.Layer):
    """The equations and weight layout of `keras.layers.GRU`, with one product for all inputs."""

    def __init__(self, input_size: int, units: int, *, seed: int) -> None:
        super().__init__(dtype="float32")
        self.units = units
        glorot = keras.initializers.GlorotUniform(seed)
        orthogonal = keras.initializers.Orthogonal(seed=seed)
        self.kernel = self.add_weight((input_size, 3 * units), glorot, name="kernel")
        self.recurrent_kernel = self.add_weight((units, 3 * units), orthogonal, name="recurrent")
        self.bias = self.add_weight((2, 3 * units), "zeros", name="bias")
        self.built = True

    def step(self, inputs: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        """The next state `[batch, units]`, for `inputs` `[batch, input_size]`."""
        return _cell(
            hidden, inputs @ self.kernel + self.bias[0], self.recurrent_kernel, self.bias[1]
        )

    def call(self, inputs: tf.Tensor, hidden: tf.Tensor | None = None) -> tf.Tensor:
        """The states `[batch, time, units]`, for `inputs` `[batch, time, input_size]`."""
        if hidden is None:
            hidden = tf.zeros([tf.shape(inputs)[0], self.units], inputs.dtype)
        projected = tf.tensordot(tf.transpose(inputs, [1, 0, 2]), self.kernel, 1)
        projected = tf.nn.bias_add(projected, self.bias[0])
        kernel, bias = tf.convert_to_tensor(self.recurrent_kernel), self.bias[1]
        states = tf.scan(lambda state, x: _cell(state, x, kernel, bias), projected, hidden)
        return tf.transpose(states, [1, 0, 2])


def _cell(hidden: tf.Tensor, projected: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    keep_x, reset_x, new_x = tf.split(projected, 3, -1)
    keep_h, reset_h, new_h = tf.split(tf.nn.bias_add(tf.matmul(hidden, kernel), bias), 3, -1)
    new = tf.tanh(new_x + tf.sigmoid(reset_x + reset_h) * new_h)
    return new + tf.sigmoid(keep_x + keep_h) * (hidden - new)
