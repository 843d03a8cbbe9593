"""SavedModel export of a text decoder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import StorageError, UsageError
from tfrl.files import PathLike
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import new_manifest, write_saved_model_manifest
from tfrl.serving.names import DEFAULT
from tfrl.serving.saved_model import save_and_reload
from tfrl.serving.versions import write_version
from tfrl.text.decoding import beam_search
from tfrl.text.text_model import TextModel
from tfrl.text.vocabulary import RESERVED, UNKNOWN

_CHECKED_TOKENS = 16
# Where str.split splits and tf.strings.split does not.
_OTHER_SPACES = r"[\p{Z}\x{1c}-\x{1f}\x{85}]"


def export_text(
    model: TextModel, out: PathLike, *, beam_width: int = 1, origin: Mapping[str, Any] | None = None
) -> Path:
    """Writes the decoder as the next `out/<version>/`, once it decodes as the live model does."""
    module, vocabulary = TextModule(model, beam_width), model.vocabularies.source
    tokens = vocabulary.tokens[:_CHECKED_TOKENS]

    def write(path: Path, version: int) -> None:
        loaded = save_and_reload(module, {DEFAULT: module.decode}, path)
        decode = loaded.signatures[DEFAULT]
        # A GPU multiplies in TF32, which has three decimal digits.
        with tf.device("CPU:0"):
            sources = tf.constant([*tokens, vocabulary.separator.join(tokens)])
            got, live = decode(source=sources), module.decode(sources)
        is_close = np.allclose(got["log_prob"], live["log_prob"], rtol=1e-4, atol=1e-5)
        if not (is_close and np.array_equal(got["target"], live["target"])):
            raise StorageError("The export decodes unlike the live model. Nothing was exported.")
        described = {"beam_width": beam_width, "signatures": {DEFAULT: describe_function(decode)}}
        manifest = new_manifest("decoder", "saved_model", version, origin) | described
        write_saved_model_manifest(path, manifest)

    return write_version(out, write)


class TextModule(tf.Module):
    """`decode(source)` maps strings `[batch]` to `target` strings and their `log_prob`.

    Splitting, both vocabularies and the search are inside the graph. A source is cut to
    the run's `max_length` tokens, and an empty one is read as one unknown token.
    """

    def __init__(self, model: TextModel, beam_width: int) -> None:
        super().__init__()
        if beam_width < 1:
            raise UsageError(f"beam_width must be at least 1, got {beam_width}.")
        generator, (source, target) = model.generator, model.vocabularies
        decoder, special = generator.decoder, generator.special
        generator.build([[UNKNOWN]])
        self.weights = [variable.value for variable in decoder.variables]
        ids = tf.range(len(RESERVED), len(source))
        self.ids = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(source.tokens, ids), UNKNOWN
        )

        def decode(texts: tf.Tensor) -> dict[str, tf.Tensor]:
            tokens = tf.strings.split(tf.strings.regex_replace(texts, _OTHER_SPACES, " "))
            if source.unit == "character":
                tokens = tf.strings.unicode_split(_join(tokens, " "), "UTF-8")
            rows = tf.ragged.map_flat_values(self.ids.lookup, tokens[:, : model.text.max_length])
            width = tf.maximum(rows.bounding_shape(1), 1)
            inputs = rows.to_tensor(special.pad, shape=[rows.nrows(), width])
            is_empty = (rows.row_lengths()[:, None] == 0) & (tf.range(width) == 0)
            state = decoder.start(tf.where(is_empty, UNKNOWN, inputs), training=False)
            beams = beam_search(decoder, state, beam_width, special, generator.max_length)
            best = tf.RaggedTensor.from_tensor(beams.tokens[:, 0], beams.lengths[:, 0])
            words = tf.gather(tf.constant(target.names), best)
            return {"target": _join(words, target.separator), "log_prob": beams.log_prob[:, 0]}

        self.decode = tf.function(decode, [tf.TensorSpec([None], tf.string, name="source")])


def _join(tokens: tf.RaggedTensor, separator: str) -> tf.Tensor:
    return tf.strings.reduce_join(tokens, axis=1, separator=separator)
