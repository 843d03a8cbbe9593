"""LiteRT export: builtin operators only, with the signature `serving_default`."""

import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.serving.check import CHECKED_ROWS, check_export, converting
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import MANIFEST_FILE, Manifest, manifest_text
from tfrl.serving.names import DEFAULT
from tfrl.serving.runtimes import litert_interpreter, load_litert
from tfrl.serving.signature import Signature, require_portable, trace

UNSUPPORTED = ("float16", "float64", "uint64")


def write(signature: Signature, manifest: Manifest, path: Path) -> None:
    """Converts the policy into the file `path`, and checks it in LiteRT's interpreter."""
    litert_interpreter()
    samples = manifest["samples_by_default"]
    function = signature.default(samples)
    traced = require_portable(trace(function, signature.specs(noise=samples)))
    manifest = manifest | {"signatures": {DEFAULT: describe_function(traced)}}
    with converting("LiteRT"):
        write_file(to_flatbuffer(traced), manifest, path)
        program, _ = load_litert(path.read_bytes())
        check_export(function, signature.example(CHECKED_ROWS, noise=samples), program.run)


def write_file(flatbuffer: bytes, manifest: Manifest, path: Path, *, small: bool = False) -> None:
    path.write_bytes(flatbuffer)
    # LiteRT's own tools attach files in this way, and its runtimes ignore them.
    with zipfile.ZipFile(
        path, "a", zipfile.ZIP_DEFLATED if small else zipfile.ZIP_STORED
    ) as archive:
        archive.writestr(MANIFEST_FILE, manifest_text(manifest))


def to_flatbuffer(traced: Any) -> bytes:
    """Converts a concrete function, with its variables as constants."""
    return bytes(converter(traced).convert())


def converter(traced: Any) -> Any:
    module = tf.Module()
    module.weights = list(traced.variables)
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
