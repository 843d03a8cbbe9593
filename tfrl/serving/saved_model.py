"""SavedModel export, with the signatures `serving_default` and `sample`."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import StorageError
from tfrl.models.base import Tensors
from tfrl.models.sublayers import lookup_tables
from tfrl.programs.tracing import dependencies, with_values
from tfrl.serving.check import CHECKED_ROWS, check_export
from tfrl.serving.describe import describe_function
from tfrl.serving.log_signatures import trace_signatures
from tfrl.serving.manifest import Manifest, write_saved_model_manifest
from tfrl.serving.names import CODED, DEFAULT, DETERMINISTIC, EXPLORE, SAMPLE
from tfrl.serving.signature import Signature, require_portable, trace
from tfrl.serving.tf_runtime import function_program, is_pattern


def write(signature: Signature, manifest: Manifest, path: Path) -> None:
    """Saves the policy into the folder `path`, loads it back and checks it."""
    best, draw, with_details = _stored_functions(signature)
    explore = require_portable(trace(with_details, signature.specs(noise=True)))
    functions = {DEFAULT: best, SAMPLE: signature.with_own_noise(draw)}
    if manifest["samples_by_default"]:
        sample = signature.with_own_noise(with_details)
        functions = {DEFAULT: sample, SAMPLE: sample, DETERMINISTIC: best}
    signatures = trace_signatures(signature, functions)
    # Tracking the variables alone leaves Keras, the optimiser and the user's classes behind.
    module = tf.Module()
    module.weights = [v for traced in (explore, *signatures.values()) for v in traced.variables]
    module.tables = lookup_tables(signature.model)
    setattr(module, EXPLORE, explore)
    loaded = save_and_reload(module, signatures, path)
    example = signature.example(CHECKED_ROWS, noise=True)
    check_export(signature.explore, example, function_program(getattr(loaded, EXPLORE)).run)
    if not manifest["samples_by_default"]:
        default = loaded.signatures[CODED if CODED in signatures else DEFAULT]
        check_export(signature.best, example, function_program(default).run)
    described = {name: describe_function(traced) for name, traced in signatures.items()}
    write_saved_model_manifest(path, manifest | {"signatures": described})


def _stored_functions(signature: Signature) -> list[Callable[[Tensors], Tensors]]:
    """`best`, `draw` and `explore`. Without a value, they hold none of the critic's weights.

    A SavedModel stores whatever its functions read, whether or not an output depends on it.
    """
    functions = [signature.best, signature.draw, signature.explore]
    if signature.has_value:
        return functions  # type: ignore[return-value]
    example, weights = signature.example(1, noise=True), signature.model.weights
    needed, _, _ = dependencies(
        lambda: signature.explore({name: tf.constant(x) for name, x in example.items()}), weights
    )
    unused = [weight for weight in weights if not any(weight is other for other in needed)]

    def without_unused(function: Any) -> Callable[[Tensors], Tensors]:
        def call(inputs: Tensors) -> Tensors:
            with with_values(unused, [tf.zeros(weight.shape) for weight in unused]):
                return function(inputs)  # type: ignore[no-any-return]

        return call

    return [without_unused(function) for function in functions]


def save_and_reload(module: Any, signatures: Mapping[str, Any], path: Path) -> Any:
    """Saves `module` into the empty folder `path`, and returns it as loaded on the CPU."""
    with contextlib.ExitStack() as cleanup:
        is_direct = not is_pattern(path)
        folder = str(path) if is_direct else cleanup.enter_context(tempfile.TemporaryDirectory())
        try:
            tf.saved_model.save(module, folder, signatures=signatures)
        except tf.errors.OpError as error:
            raise StorageError(f"Could not write into {path.parent}: {error.message}") from error
        if not is_direct:
            mode = path.stat().st_mode
            shutil.copytree(folder, path, dirs_exist_ok=True)
            path.chmod(mode)  # A temporary folder is private, and copying passes that on.
        with tf.device("CPU:0"):
            return tf.saved_model.load(folder)
