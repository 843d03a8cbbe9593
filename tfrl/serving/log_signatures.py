"""What a SavedModel gains from a log: categories as text, actions by name, and ranking."""

import functools
import secrets
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.logs.rows import log_schema
from tfrl.logs.schema import OTHER_CATEGORY, Feature, plain_text
from tfrl.logs.spaces import first_action
from tfrl.models.base import Tensors
from tfrl.models.parametric import ParametricQModel
from tfrl.ops.distributions import apply_mask
from tfrl.serving import names
from tfrl.serving.signature import Signature, trace
from tfrl.spaces.features import MISSING, candidates_leaf, state_leaves

Specs = Mapping[str, tf.TensorSpec]
Function = Callable[[Tensors], Tensors]
# No character beyond this has a letter case or a compatibility form.
_LAST_FOLDED = 0x2FFFF
# What `str.strip` removes.
_OUTER_SPACE = r"^[\pZ\t-\r\x1c-\x1f\x85]+|[\pZ\t-\r\x1c-\x1f\x85]+$"


def trace_signatures(signature: Signature, functions: Mapping[str, Function]) -> dict[str, Any]:
    """The traced `functions`, changed and added to as the model's log and its kind call for."""
    model, spaces, specs = signature.model, signature.spaces, signature.specs()
    matrices, action_names = names.feature_matrices(spaces), names.action_names(spaces)

    @functools.cache
    def traced(function: Function) -> Any:
        def with_action_name(inputs: Tensors) -> Tensors:
            outputs = function(inputs)
            if action_names is not None:
                positions = outputs["action"] - first_action(spaces)
                outputs["action_name"] = tf.gather(_name_table(action_names), positions)
            return outputs

        return _trace_from_text(with_action_name, specs, matrices)

    signatures = {name: traced(function) for name, function in functions.items()}
    if action_names is not None or names.text_inputs(matrices, specs):
        signatures[names.CODED] = trace(functions[names.DEFAULT], specs)
    if isinstance(model, ParametricQModel):
        described = log_schema(model.spaces).action_features or ()
        signatures[names.RANK] = _trace_from_text(
            functools.partial(_rank, model),
            _rank_specs(model),
            matrices | {"candidates": described},
        )
    return signatures


def _name_table(action_names: tuple[Any, ...]) -> np.ndarray:
    """Whole numbers beyond 64 bits become text, since an identifier must not be rounded."""
    table = np.array(action_names)
    return table if table.dtype.kind in "iuU" else np.array([str(name) for name in action_names])


def _rank_specs(model: ParametricQModel) -> Specs:
    leaves, offered = state_leaves(model.spaces), candidates_leaf(model.spaces)
    dtype = offered.dtype if offered else np.float32
    return {
        **{leaf.name: tf.TensorSpec((None, *leaf.shape), leaf.dtype) for leaf in leaves},
        "candidates": tf.TensorSpec((None, None, model.action_size), dtype),
        "action_mask": tf.TensorSpec((None, None), tf.bool),
    }


def _rank(model: ParametricQModel, inputs: Tensors) -> Tensors:
    """`scores [B, K]`, and `ranking [B, K]`: positions, best first, then -1 for masked slots."""
    scores = apply_mask(model.scores(inputs, inputs["candidates"]), inputs["action_mask"])
    order = tf.math.top_k(scores, tf.shape(scores)[1]).indices
    in_use = tf.gather(inputs["action_mask"], order, batch_dims=1)
    return {"scores": scores, "ranking": tf.where(in_use, order, -1)}


def _trace_from_text(
    function: Function, specs: Specs, matrices: Mapping[str, tuple[Feature, ...]]
) -> Any:
    """Traces `function`, with each categorical column of a matrix as a text input of its own."""
    inputs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    matrices = {name: features for name, features in matrices.items() if name in specs}
    text_names = names.text_inputs(matrices, specs)
    for name, texts in text_names.items():
        outer, numbers = specs[name].shape[:-1], len(matrices[name]) - len(texts)
        inputs |= {own: tf.TensorSpec(outer, tf.string, own) for own in texts.values()}
        inputs[name] = tf.TensorSpec([*outer, numbers], specs[name].dtype, name)
        if not numbers:
            del inputs[name]

    def from_text(given: Tensors) -> Tensors:
        for name, texts in text_names.items():
            numbers = iter(tf.unstack(given[name], axis=-1) if name in given else ())
            columns = [
                _category_codes(given[texts[index]], feature) if index in texts else next(numbers)
                for index, feature in enumerate(matrices[name])
            ]
            given[name] = tf.stack([tf.cast(column, specs[name].dtype) for column in columns], -1)
        return function(given)

    return trace(from_text, inputs)


def _category_codes(text: tf.Tensor, feature: Feature) -> tf.Tensor:
    """`Feature.code` of each text, with `MISSING` for empty text."""
    text = tf.strings.regex_replace(text, _OUTER_SPACE, "")
    codes = _look_up(text, feature.codes())
    if not feature.exact:
        categories = enumerate(feature.categories or ())
        folded = {"".join(map(_folded, category)): code for code, category in categories}
        in_any_case = _look_up(_fold(text, set("".join(folded))), folded)
        codes = tf.where(codes == OTHER_CATEGORY, in_any_case, codes)
    return tf.where(text == "", MISSING, codes)


def _look_up(text: tf.Tensor, codes: dict[str, int]) -> tf.Tensor:
    """Compares keyed hashes, so that the graph holds no category's text."""
    key = [secrets.randbits(62) for _ in range(2)]
    hashed = functools.partial(tf.strings.to_hash_bucket_strong, num_buckets=2**62, key=key)
    with tf.init_scope():
        known = hashed(tf.constant(list(codes), tf.string)).numpy()
    same = tf.equal(hashed(text)[..., None], known)
    return tf.reduce_max(
        tf.where(same, np.array([*codes.values()], np.float32), OTHER_CATEGORY), -1
    )


def _fold(text: tf.Tensor, alphabet: set[str]) -> tf.Tensor:
    """`_folded` for each character that folds into `alphabet`. No other can help a match."""
    table = {point: to for point, to in _foldings().items() if alphabet.issuperset(to)}
    points, folded = tf.constant([*table, -1]), tf.constant([*table.values(), ""])
    flat = tf.reshape(text, [-1])
    given = tf.strings.unicode_decode(flat, "UTF-8")
    row = tf.searchsorted(points[:-1], given.values)
    unchanged = tf.strings.unicode_split(flat, "UTF-8").values
    characters = tf.where(tf.gather(points, row) == given.values, tf.gather(folded, row), unchanged)
    joined = tf.strings.unsorted_segment_join(characters, given.value_rowids(), tf.size(flat))
    return tf.ensure_shape(tf.reshape(joined, tf.shape(text)), text.shape)


def _folded(character: str) -> str:
    # Decomposed, so that an accent matches whether or not it is a character of its own.
    return unicodedata.normalize("NFKD", plain_text(character))


@functools.cache
def _foldings() -> dict[int, str]:
    pairs = ((point, _folded(chr(point))) for point in range(_LAST_FOLDED + 1))
    return {point: folded for point, folded in pairs if folded != chr(point)}
