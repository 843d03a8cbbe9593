"""SavedModel export of a fine-tuned language model, from text to text."""

from pathlib import Path

import tensorflow as tf

from tfrl.errors import StorageError, UsageError
from tfrl.files import PathLike
from tfrl.origins import origin_of
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import new_manifest, write_saved_model_manifest
from tfrl.serving.names import DEFAULT
from tfrl.serving.saved_model import save_and_reload
from tfrl.serving.versions import write_version
from tfrl.text.llm.chat import PLACEHOLDER
from tfrl.text.llm.graph_tokenizer import GraphTokenizer
from tfrl.text.llm.model import LanguageModel
from tfrl.text.llm.sampling import GREEDY

_CHECKED_PROMPTS = ["a", "The quick brown fox", "It's 12345.\n\n  (Cafe\u0301)\tself.x, 你好!?"]
# XLA compiles for each shape of the prompts, so their width is rounded up to a multiple of this.
_WIDTH_UNIT = 32


def export_language_model(
    model: LanguageModel, out: PathLike, *, format: str = "saved_model", sample: bool = False
) -> Path:
    """Writes a preset, or the next `out/<version>/` once it generates as the live model does."""
    if format == "preset" and not sample:
        return model.save_preset(out)
    if format != "saved_model":
        raise UsageError(
            "A language model exports as a saved_model, which can sample, or a preset."
        )
    module = _Completer(model, sample)

    prompts = []
    for prompt in _CHECKED_PROMPTS:
        ids = model.prompt_ids(prompt)
        if ids != module.encode(tf.constant([prompt])).to_list()[0]:
            raise UsageError(
                f"A SavedModel would split text like {prompt!r} into other tokens than this "
                "model reads. Export it as a preset."
            )
        if 0 < len(ids) <= (model.max_prompt_tokens or len(ids)):
            prompts.append(prompt)

    def write(path: Path, version: int) -> None:
        loaded = save_and_reload(module, {DEFAULT: module.generate}, path)
        with tf.device("CPU:0"):
            if prompts:
                noise = tf.fill([len(prompts), 1, model.config.max_new_tokens], GREEDY)
                got = loaded.complete(tf.constant(prompts), noise)["completion"].numpy()
                if [text.decode() for text in got] != model.generate(prompts):
                    raise StorageError("The export generates other text. Nothing was exported.")
        signatures = {DEFAULT: describe_function(loaded.signatures[DEFAULT])}
        manifest = new_manifest("decoder", format, version, origin_of(model))
        write_saved_model_manifest(path, manifest | {"sample": sample, "signatures": signatures})

    return write_version(out, write)


class _Completer(tf.Module):
    """`generate(prompt [batch])` gives each `completion` and its `log_prob`.

    With a chat template, a prompt is one message of the user's.
    """

    def __init__(self, model: LanguageModel, sample: bool) -> None:
        before, *after = model.render(PLACEHOLDER).split(PLACEHOLDER)
        if len(after) != 1:
            raise UsageError("The chat template must write a message once to be exported.")
        trims = model.render(f" {PLACEHOLDER} ") == model.render(PLACEHOLDER)
        # The functions use these, so a SavedModel must hold them.
        self.weights = [weight.value for weight in model.causal_lm.backbone.variables]
        self.tokenizer = GraphTokenizer(model.tokenizer)
        limit = model.config.max_new_tokens

        def encode(prompt: tf.Tensor) -> tf.RaggedTensor:
            text = tf.strings.regex_replace(prompt, r"^\s+|\s+$", "") if trims else prompt
            ids = self.tokenizer.encode(tf.strings.join([before, text, after[0]]))
            start = tf.tile(tf.constant([model.start_ids], tf.int32), [tf.size(prompt), 1])
            return tf.concat([start, ids], 1)

        def complete(prompt: tf.Tensor, noise: tf.Tensor) -> dict[str, tf.Tensor]:
            ids = self.encode(prompt)
            lengths = tf.cast(ids.row_lengths(), tf.int32)
            room = model.max_prompt_tokens or tf.int32.max
            tf.debugging.assert_less_equal(lengths, room, "A prompt has too many tokens.")
            tf.debugging.assert_positive(lengths, "A prompt is empty.")
            width = tf.minimum(-(-tf.reduce_max(lengths) // _WIDTH_UNIT) * _WIDTH_UNIT, room)
            padded = ids.to_tensor(shape=[tf.size(prompt), width])
            out = model.continue_prompts(padded, lengths, noise)
            texts = self.tokenizer.decode(out.tokens, tf.sequence_mask(out.lengths, limit))
            return {"completion": texts, "log_prob": tf.reduce_sum(out.log_probs, 1)}

        def generate(prompt: tf.Tensor) -> dict[str, tf.Tensor]:
            shape = [tf.size(prompt), 1, limit]
            noise = tf.random.uniform(shape) if sample else tf.fill(shape, GREEDY)
            return self.complete(prompt, noise)

        texts = tf.TensorSpec([None], tf.string, "prompt")
        noise = tf.TensorSpec([None, 1, limit])
        self.encode = tf.function(encode, input_signature=[texts])
        self.complete = tf.function(complete, input_signature=[texts, noise])
        self.generate = tf.function(generate, input_signature=[texts])
