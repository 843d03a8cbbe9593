"""Trust-region steps on flat parameter vectors, in operations that compile."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfrl.ops.shapes import shapes


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins tensors of any shapes into one float32 vector."""
    return tf.concat([tf.cast(tf.reshape(tensor, [-1]), tf.float32) for tensor in tensors], 0)


@shapes("vector: [P]")
def unflatten(vector: tf.Tensor, like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Splits `vector [P]` into tensors with the shapes of `like`."""
    parts = tf.split(vector, [tf.TensorShape(tensor.shape).num_elements() for tensor in like])
    return [tf.reshape(part, tensor.shape) for part, tensor in zip(parts, like, strict=True)]


@shapes("point, vector: [P]")
def hessian_vector_product(
    function: Callable[[tf.Tensor], tf.Tensor], point: tf.Tensor, vector: tf.Tensor
) -> tf.Tensor:
    """`H v` for the Hessian of the scalar `function` at `point [P]`, without forming H.

    For the mean KL from the policy at `point`, H is the Fisher matrix.
    """
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        outer.watch(point)
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(point)
            value = function(point)
        slope = tf.reduce_sum(inner.gradient(value, point) * vector)
    return outer.gradient(slope, point)


@shapes("target: [P]", "iterations: []")
def conjugate_gradient(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Solves `A x = target` from `product(v) = A v`; returns `x [P]` and `x . A x`.

    It stops at a direction without positive curvature, so `x` is zero if the first has none.
    """
    tolerance = 1e-10 * _dot(target, target)

    def step(
        solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, _: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        image = product(direction)
        curvature, error = _dot(direction, image), _dot(residual, residual)
        usable = curvature > 0
        length = tf.where(usable, error / curvature, 0.0)
        residual = tf.where(usable, residual - length * image, residual)
        new_error = _dot(residual, residual)
        new_direction = residual + tf.math.divide_no_nan(new_error, error) * direction
        go_on = usable & (new_error > tolerance)
        return solution + length * direction, residual, new_direction, go_on

    solution, residual, _, _ = tf.while_loop(
        lambda *state: state[-1],
        step,
        (tf.zeros_like(target), target, target, tf.constant(True)),
        maximum_iterations=iterations,
    )
    return solution, _dot(solution, target - residual)


@shapes("max_kl, shrink, attempts: []")
def line_search(
    measure: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    max_kl: float,
    shrink: float,
    attempts: int,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The largest fraction `shrink^k` of a step that improves and keeps the KL bound.

    `measure(fraction)` gives the improvement and the KL. Returns the fraction with both, or three
    zeros if no attempt is acceptable. Schulman et al. 2015, arXiv:1502.05477, appendix C.
    """

    def acceptable(improvement: tf.Tensor, kl: tf.Tensor) -> tf.Tensor:
        return (improvement > 0) & (kl <= max_kl) & tf.math.is_finite(improvement)

    found = tf.while_loop(
        lambda _, improvement, kl: ~acceptable(improvement, kl),
        lambda fraction, *_: (fraction * shrink, *measure(fraction * shrink)),
        (tf.constant(1 / shrink), tf.constant(0.0), tf.constant(0.0)),
        maximum_iterations=attempts,
    )
    fraction, improvement, kl = (tf.where(acceptable(*found[1:]), value, 0.0) for value in found)
    return fraction, improvement, kl


@shapes("gradient, kl_gradient: [B, n]", "bound: []")
def project_gradient(gradient: tf.Tensor, kl_gradient: tf.Tensor, bound: float) -> tf.Tensor:
    """The ascent direction nearest to `gradient [B, n]` with `kl_gradient . z <= bound`.

    `z = g - max(0, (k . g - bound) / |k|^2) k`. Wang et al. 2017, arXiv:1611.01224, equation 12.
    """
    excess = tf.reduce_sum(kl_gradient * gradient, -1, keepdims=True) - bound
    size = tf.reduce_sum(kl_gradient * kl_gradient, -1, keepdims=True)
    return gradient - tf.math.divide_no_nan(tf.maximum(excess, 0.0), size) * kl_gradient


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)
