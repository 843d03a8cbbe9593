"""Exports a policy for a runtime that knows nothing of tfrl."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import TfrlError, UsageError, suggest
from tfrl.files import PathLike, atomic_path
from tfrl.models.base import Model
from tfrl.serving import FORMATS, SUFFIXES, litert, onnx, saved_model
from tfrl.serving.describe import describe_policy
from tfrl.serving.loading import load_export
from tfrl.serving.manifest import new_manifest
from tfrl.serving.signature import Signature, in_float32
from tfrl.serving.versions import write_version

_WRITERS = {"saved_model": saved_model.write, "litert": litert.write, "onnx": onnx.write}


def export_model(
    model: Model,
    out: PathLike,
    *,
    format: str = "saved_model",
    sample: bool = False,
    epsilon: float | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Path:
    """Writes the policy, checks it against `model` in its own runtime, and returns its path.

    A SavedModel becomes the next `out/<version>/`. LiteRT and ONNX replace `out/model.tflite` or
    `out/model.onnx`, or `out` itself if it has that suffix. A failed export changes nothing.
    `origin` describes the model's run, for the manifest.
    """
    out = Path(out).expanduser()
    if format not in FORMATS:
        hint = suggest(str(format), FORMATS) or f" Formats: {', '.join(FORMATS)}."
        raise UsageError(f"Unknown export format {format!r}.{hint}")
    for other, suffix in SUFFIXES.items():
        if out.suffix == suffix and other != format:
            raise UsageError(f"{out} names a {suffix} file: set format={other}, not {format}.")
    model.spaces.require_exportable()
    model.initialize()
    unsupported = litert.UNSUPPORTED if format == "litert" else ()
    signature = Signature(model, unsupported=unsupported, epsilon=epsilon)
    policy = describe_policy(signature, samples_by_default=bool(sample) or epsilon is not None)

    def write(path: Path, version: int) -> None:
        manifest = new_manifest("policy", format, version, origin) | policy
        with in_float32(model):
            _WRITERS[format](signature, manifest, path)

    if format == "saved_model":
        return write_version(out, write)
    target = out if out.suffix == SUFFIXES[format] else out / f"model{SUFFIXES[format]}"
    version = _version_of(target) + 1
    with atomic_path(target) as scratch:
        write(scratch, version)
    return target


def _version_of(file: Path) -> int:
    """The version of the export in `file`, or 0 if it holds none."""
    with contextlib.suppress(TfrlError):
        return load_export(file).version
    return 0
