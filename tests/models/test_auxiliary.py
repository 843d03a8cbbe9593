"""What a model's own losses need of `step_info`."""

import pytest
import tensorflow as tf

from tests.models.cases import PLAIN, Handwritten, shake
from tfrl.errors import UsageError
from tfrl.optim.auxiliary import AuxiliaryLosses


def test_the_advised_step_info_holds_every_key_that_is_needed():
    class Forecaster(Handwritten):
        def auxiliary_losses(self, batch):
            return {key: tf.reduce_sum(batch.info[key]) for key in ("wind", "heat", "cost")}

    model = shake(Forecaster(PLAIN))
    with pytest.raises(UsageError, match=r"Give step_info=\['heat', 'cost', 'wind'\]"):
        AuxiliaryLosses(model, ["heat"])
    assert AuxiliaryLosses(model, ["heat", "cost", "wind"])
