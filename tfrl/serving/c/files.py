"""Writes a C export's files, once a compiler has shown that they act as the live model does."""

import contextlib
import logging
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tfrl.errors import StorageError, UsageError
from tfrl.files import atomic_path
from tfrl.models.base import Model
from tfrl.models.sublayers import sublayers
from tfrl.serving.c import network, sources
from tfrl.serving.check import CHECKED_ROWS, converting, live_outputs, tolerances
from tfrl.serving.describe import describe_function
from tfrl.serving.manifest import Manifest, manifest_text, parse_manifest
from tfrl.serving.onnx import to_proto
from tfrl.serving.signature import Signature, require_portable, trace

DEFAULT_PREFIX = "policy"
# C99 lacks the first, and a microcontroller computes the others in software.
UNSUPPORTED = ("float16", "float64", "int64", "uint64")
# The recorded cases must fit beside the policy on the target.
_CASE_BYTES, _MIN_CASES = 2**14, 4
_INCLUDED = ("math", "stdint", "stdbool", "stdio")
_PROBE = "#include <math.h>\n#include <stdio.h>\nint main(void) { return 0; }\n"
_LONGEST_REASON = 600


def version_in(folder: Path, prefix: str) -> int:
    """That of the export with this `prefix` in `folder`, or 0. Refuses to replace other files."""
    is_name = isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII)
    if not is_name or prefix.lower() in _INCLUDED:
        raise UsageError(
            "prefix must be a letter and then letters, digits or _, and no header of C's own; "
            f"got {prefix!r}."
        )
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Export into a folder.")
    version = 0
    for path in filter(Path.exists, (folder / name for name in _file_names(prefix))):
        text = path.read_text(encoding="utf-8", errors="replace")
        is_ours = text.startswith(sources.BANNER)
        with contextlib.suppress(StorageError):
            version, is_ours = parse_manifest(text, path)["version"], True
        if not is_ours:
            raise UsageError(f"{path} is no part of an export. Choose another prefix or folder.")
    return version


def write(signature: Signature, manifest: Manifest, folder: Path, *, prefix: str) -> None:
    """Writes the source, the header, the check and the manifest into `folder`."""
    network.require_generator()
    samples = manifest["samples_by_default"]
    function, example = signature.default(samples), signature.example(CHECKED_ROWS, noise=samples)
    expected = live_outputs(function, example)
    traced = require_portable(trace(function, signature.specs(noise=samples)))
    one_row = {k: tf.TensorSpec((1, *x.shape[1:]), x.dtype, k) for k, x in example.items()}
    with converting("C"), _unrolled(signature.model):
        generated = network.generate(to_proto(function, one_row, signature.spaces))
    case_bytes = sum(array[:1].nbytes for array in (*example.values(), *expected.values()))
    count = max(_CASE_BYTES // case_bytes, _MIN_CASES)
    inputs, outputs = ({k: x[:count] for k, x in side.items()} for side in (example, expected))
    margins = {name: tolerances(x) for name, x in expected.items() if x.dtype.kind == "f"}
    texts = [
        sources.step(prefix, generated),
        sources.header(prefix, inputs, outputs, generated, manifest),
        sources.check(prefix, inputs, outputs, margins),
    ]
    files = dict(zip(_file_names(prefix), texts, strict=False))
    manifest = manifest | {"signatures": {f"{prefix}_step": describe_function(traced)}}
    files[_file_names(prefix)[-1]] = manifest_text(manifest | {"checked": _check(files)})
    with contextlib.ExitStack() as renames:  # None is replaced until all are written.
        for name, text in files.items():
            renames.enter_context(atomic_path(folder / name)).write_text(text, encoding="utf-8")


@contextlib.contextmanager
def _unrolled(model: Model) -> Iterator[None]:
    """Has Keras's recurrent layers write out their steps, since the generator takes no loop."""
    looping = [x for x in sublayers(model) if isinstance(x, keras.layers.RNN) and not x.unroll]
    try:
        for layer in looping:
            layer.unroll = True
        yield
    finally:
        for layer in looping:
            layer.unroll = False


def _file_names(prefix: str) -> list[str]:
    return [f"{prefix}.c", f"{prefix}.h", f"{prefix}_check.c", f"{prefix}_manifest.json"]


def _check(files: Mapping[str, str]) -> bool:
    """Builds and runs the recorded cases. Returns whether there was a compiler to do so."""
    compilers = filter(None, map(shutil.which, ("cc", "gcc", "clang")))
    # A compiler may be there without the C library's headers.
    compiler = next((x for x in compilers if not _run(x, {"probe.c": _PROBE}).returncode), None)
    if compiler is None:
        logging.getLogger("tfrl").warning(
            "No C compiler was found, so the export is not checked. Build and run its _check.c."
        )
        return False
    result = _run(compiler, files)
    if result.returncode:
        reason = result.stdout.strip()[:_LONGEST_REASON] or f"Exit status {result.returncode}."
        raise StorageError(f"The C export failed its check, so nothing was exported. {reason}")
    return True


def _run(compiler: str, files: Mapping[str, str]) -> "subprocess.CompletedProcess[str]":
    """The result of the program that `files` make, or that of the compiler if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        program, units = str(Path(folder, "check.exe")), [x for x in files if x.endswith(".c")]
        for command in ([compiler, "-std=c99", "-O2", "-o", program, *units, "-lm"], [program]):
            result = subprocess.run(
                command,
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                check=False,
            )
            if result.returncode:
                break
    return result
