import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tfrl.models.actor import Actor
from tfrl.models.encoder import ObservationEncoder
from tfrl.optim.row_stepper import RowStepper

SPACES = tfrl.Spaces(spaces.Discrete(50_000), spaces.Discrete(2), encode="embed")


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        ("adam", {"beta_2": 0.9}, keras.optimizers.Adam(0.1, beta_1=0.0, beta_2=0.9)),
        ("rmsprop", {"epsilon": 1e-3}, keras.optimizers.RMSprop(0.1, rho=0.99, epsilon=1e-3)),
    ],
)
def test_stepping_by_rows_equals_keras_on_the_whole_table(name, options, reference):
    settings = {"optimizer": name, "optimizer_kwargs": options, "max_grad_norm": 0.5}
    agent = tfrl.PPO(SPACES, hidden=(), **settings)
    agent.prepare(1)
    (embedding,) = agent.model.embeddings
    optimizer = agent.make_optimizer([embedding.table, agent.model.critic.bias], "the loss")
    whole = keras.Variable(embedding.table.numpy())

    def loss_of(vectors):
        return tf.reduce_sum(tf.sin(vectors + np.arange(4, dtype=np.float32)[:, None]))

    @tf.function(jit_compile=True, autograph=False)
    def step(ids):
        with tf.GradientTape() as tape:
            loss = loss_of(embedding(ids))
        return optimizer.minimize(tape, loss, {"learning_rate": 0.1})

    # Ids repeat within a minibatch, and come back after steps without them.
    for ids in ([7, 49_999, 7, 0], [1, 2, 3, 4], [1, 1, 1, 1], [0, 7, 2, 49_999]):
        with tf.GradientTape() as tape:
            loss = loss_of(tf.gather(tf.convert_to_tensor(whole), ids))
        gradient = tf.convert_to_tensor(tape.gradient(loss, whole))
        reference.apply([tf.clip_by_norm(gradient, 0.5)], [whole])
        np.testing.assert_allclose(step(tf.constant(ids)), tf.norm(gradient), 1e-5)
    np.testing.assert_allclose(embedding.table, whole, atol=1e-5)
    assert any(isinstance(stepper, RowStepper) for stepper in optimizer._all)


def test_a_large_table_keeps_the_fast_actor_where_a_copy_serves_many_steps():
    model = tfrl.PPO(SPACES).model
    assert Actor(model, 8, masked=False, sample=True, calls=128).backend == "litert"
    assert Actor(model, 8, masked=False, sample=True, calls=1).backend == "tf.function"


def test_many_ids_without_encode_stay_one_hot_and_a_warning_names_the_remedy(caplog):
    own = tfrl.Spaces(spaces.Dict(shopper=spaces.Discrete(3000)), spaces.Discrete(2))
    assert ObservationEncoder(own)({"shopper": [5]})["shopper"].shape == (1, 3000)
    assert "encode={'shopper': 'embed'}" in caplog.text
