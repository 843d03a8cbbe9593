"""SavedModel export of a text decoder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import StorageError
from tfrl.files import PathLike
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import new_manifest, write_saved_model_manifest
from tfrl.serving.names import DEFAULT
from tfrl.serving.saved_model import save_and_reload
from tfrl.serving.versions import write_version
from tfrl.text.text_model import TextModel

_CHECKED_TOKENS = 16


def export_text(
    model: TextModel, out: PathLike, *, beam_width: int = 1, origin: Mapping[str, Any] | None = None
) -> Path:
    """Writes the decoder as the next `out/<version>/`, once it decodes as the live model does."""
    module, vocabulary = model.module(beam_width=beam_width), model.vocabularies.source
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
