"""A decoder from text to text, as a module that a SavedModel can hold."""

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.text.decoding import beam_search
from tfrl.text.generator import Generator
from tfrl.text.vocabulary import RESERVED, UNKNOWN, Vocabulary

# Where str.split splits and tf.strings.split does not.
_OTHER_SPACES = r"[\p{Z}\x{1c}-\x{1f}\x{85}]"


class TextModule(tf.Module):
    """`decode(source)` maps strings `[batch]` to `target` strings and their `log_prob`.

    Splitting, both vocabularies and the search are inside the graph. A source is cut to
    `max_source_length` tokens, and an empty one is read as one unknown token.
    """

    def __init__(
        self,
        generator: Generator,
        source: Vocabulary,
        target: Vocabulary,
        *,
        beam_width: int = 1,
        max_source_length: int | None = None,
    ) -> None:
        super().__init__()
        if beam_width < 1:
            raise UsageError(f"beam_width must be at least 1, got {beam_width}.")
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
            rows = tf.ragged.map_flat_values(self.ids.lookup, tokens[:, :max_source_length])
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
