"""A model's policy with a copy of its weights, converted for LiteRT when it is first used."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from tfrl.errors import TfrlError
from tfrl.models.base import Tensors
from tfrl.models.inputs import Arrays
from tfrl.programs.tracing import with_values
from tfrl.serving import litert
from tfrl.serving.check import check_export, converting
from tfrl.serving.describe import describe_limits, describe_policy, model_and_origin
from tfrl.serving.manifest import new_manifest
from tfrl.serving.runtimes import Runner, load_litert
from tfrl.serving.signature import Signature, in_float32, trace
from tfrl.serving.tf_runtime import function_program

_CHECKED_ROWS = 8


class FrozenModel:
    """The functions of a `Signature` on arrays. A discrete policy always takes a mask."""

    def __init__(self, agent: Any, epsilon: float | None) -> None:
        model, origin = model_and_origin(agent)
        model.initialize()
        self.takes_mask = model.spaces.mask_size > 0
        self._signature = Signature(
            model, unsupported=litert.UNSUPPORTED, epsilon=epsilon, masked=self.takes_mask
        )
        self._weights = [weight.numpy() for weight in model.weights]
        policy = describe_policy(self._signature, samples_by_default=False)
        self.manifest = new_manifest("policy", "agent", 1, origin) | policy | describe_limits(agent)

    def best(self, arrays: Arrays) -> Arrays:
        return self._best(arrays)

    def draw(self, arrays: Arrays) -> Arrays:
        return self._draw(arrays)

    def explore(self, arrays: Arrays) -> Arrays:
        return self._explore(arrays)

    @functools.cached_property
    def _best(self) -> Runner:
        best = functools.partial(self._signature.best, with_log_prob=True)
        return self._convert(best, noise=False)

    @functools.cached_property
    def _draw(self) -> Runner:
        return self._convert(self._signature.draw, noise=True)

    @functools.cached_property
    def _explore(self) -> Runner:
        return self._convert(self._signature.explore, noise=True)

    def _convert(self, function: Callable[[Tensors], Tensors], *, noise: bool) -> Runner:
        def frozen(inputs: Tensors) -> Tensors:
            model = self._signature.model
            with with_values(model.weights, self._weights), in_float32(model):
                return function(inputs)

        traced = trace(frozen, self._signature.specs(noise=noise))
        try:
            with converting("LiteRT"):
                program, _ = load_litert(litert.to_flatbuffer(traced))
                example = self._signature.example(_CHECKED_ROWS, noise=noise)
                check_export(frozen, example, program.run)
        except TfrlError as error:
            logging.getLogger("tfrl").warning(
                "This Policy runs in tf.function, which is slower than LiteRT. (%s)", error
            )
            return function_program(traced).run
        return program.run
