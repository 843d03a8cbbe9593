"""Finds out whether a runtime can run an export, and gives what the live model gives."""

import contextlib
import logging
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfrl.console import silenced
from tfrl.errors import StorageError, TfrlError, UsageError
from tfrl.models.base import Tensors
from tfrl.models.inputs import Arrays
from tfrl.ops.distributions import MASKED
from tfrl.serving.runtimes import Runner
from tfrl.serving.tensors import common_rows

_RELATIVE, _ABSOLUTE = 1e-4, 1e-5
CHECKED_ROWS = 64
# These belong to the chosen action, so they move with it when rounding breaks a near tie.
_FOLLOW_THE_CHOICE = ("log_prob", "propensity", "probabilities")
_LONGEST_REASON = 300


@contextlib.contextmanager
def converting(runtime: str) -> Iterator[None]:
    """Turns a failure to convert or to run a model in `runtime` into a `UsageError`."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with silenced():
            yield
    except (TfrlError, OSError):
        raise
    except Exception as error:
        text = str(error).strip()
        # LiteRT puts a source location before the cause, and a stack trace after it.
        reason = (text.partition("error: ")[2] or text).partition("\n")[0][:_LONGEST_REASON]
        raise UsageError(
            f"{runtime} cannot run this model, so export it as a saved_model. Reason: {reason}"
        ) from error
    finally:
        logging.disable(previous)


def live_outputs(live: Callable[[Tensors], Tensors], batch: Arrays) -> Arrays:
    """What an export must give for `batch`."""
    # A GPU multiplies in TF32, which has three decimal digits.
    with tf.device("CPU:0"):
        outputs = live({name: tf.constant(array) for name, array in batch.items()})
    expected = {name: tensor.numpy() for name, tensor in outputs.items()}
    for name, values in expected.items():
        if not np.isfinite(values).all():
            raise UsageError(f"The model's {name} is not finite, so it was not exported.")
    return expected


def tolerances(expected: np.ndarray) -> tuple[float, float]:
    """The relative and the absolute error that rounding may cause in these floats."""
    # An output near zero carries the rounding error of the large terms that cancel in it.
    largest = np.abs(expected, dtype=float).max(where=expected > np.float64(MASKED / 2), initial=1)
    return max(_RELATIVE, float(np.finfo(expected.dtype).eps)), _ABSOLUTE * float(largest)


def check_export(live: Callable[[Tensors], Tensors], batch: Arrays, run: Runner) -> None:
    """Raises unless `run` gives the outputs of `live`, for `batch` and for its first row."""
    expected, sizes = live_outputs(live, batch), (1, common_rows(batch))
    with tf.device("CPU:0"):
        results = {n: run({name: array[:n] for name, array in batch.items()}) for n in sizes}
    for name, values in expected.items():
        for rows, got in results.items():
            if problem := _difference(name, np.asarray(got[name]), values, rows):
                raise StorageError(
                    f"The export's {name} differs from the live model's: {problem}. "
                    "Nothing was exported."
                )


def _difference(name: str, got: np.ndarray, whole: np.ndarray, rows: int) -> str | None:
    expected = whole[:rows]
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"{got.dtype} {got.shape} against {expected.dtype} {expected.shape}"
    if expected.dtype.kind != "f":
        # Rounding may break a near tie between two choices the other way.
        wrong = int((got != expected).reshape(rows, -1).any(axis=1).sum())
        return f"in {wrong} of {rows} rows" if wrong > 1 else None
    close = np.isclose(got, expected, *tolerances(whole))
    if (~close).reshape(rows, -1).any(axis=1).sum() <= (name in _FOLLOW_THE_CHOICE):
        return None
    return f"by up to {np.abs(got - expected).max():.3g}"
