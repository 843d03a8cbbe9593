"""Exports a policy for a runtime that knows nothing of tfrl."""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.errors import TfrlError, UsageError, suggest
from tfrl.files import PathLike, atomic_path
from tfrl.serving import EXPORT_FORMATS, SUFFIXES, int8, litert, onnx, saved_model
from tfrl.serving.agreement import Play
from tfrl.serving.c import files as c_files
from tfrl.serving.describe import describe_limits, describe_policy, model_and_origin
from tfrl.serving.loading import load_export
from tfrl.serving.manifest import new_manifest
from tfrl.serving.signature import Signature, in_float32
from tfrl.serving.versions import write_version

_WRITERS = {"saved_model": saved_model.write, "litert": litert.write, "onnx": onnx.write}
_UNSUPPORTED = {"litert": litert.UNSUPPORTED, "int8": int8.UNSUPPORTED, "c": c_files.UNSUPPORTED}


def export_model(
    agent: Any,
    out: PathLike,
    *,
    format: str = "saved_model",
    sample: bool = False,
    epsilon: float | None = None,
    value: bool | None = None,
    quantize: str | None = None,
    play: Play | None = None,
    prefix: str | None = None,
) -> Path:
    """Writes the policy of an agent or a model, checks it in its own runtime, and returns its path.

    A SavedModel becomes the next `out/<version>/`. LiteRT and ONNX replace `out/model.tflite` or
    `out/model.onnx`, or `out` itself if it has that suffix. C goes into the folder `out`. A failed
    export changes nothing. `play` evaluates a policy, for `quantize`.
    """
    model, origin = model_and_origin(agent)
    out = Path(out).expanduser()
    _check_format(format, out)
    _check_options(format, value, quantize, play, prefix)
    model.spaces.require_exportable()
    model.initialize()
    signature = Signature(
        model,
        unsupported=_UNSUPPORTED.get(quantize or format, ()),
        epsilon=epsilon,
        value=False if format == "c" else value,
    )
    policy = describe_policy(signature, samples_by_default=bool(sample) or epsilon is not None)
    policy |= describe_limits(agent)
    if policy["limits_warning"]:
        logging.getLogger("tfrl").warning("%s", policy["limits_warning"])

    def write(writer: Callable[..., None], path: Path, version: int) -> None:
        with in_float32(model):
            writer(signature, new_manifest("policy", format, version, origin) | policy, path)

    if format == "c":
        prefix = c_files.DEFAULT_PREFIX if prefix is None else prefix
        version = c_files.version_in(out, prefix) + 1
        write(functools.partial(c_files.write, prefix=prefix), out, version)
        return out
    writer = functools.partial(int8.write, play=play) if quantize else _WRITERS[format]
    if format == "saved_model":
        return write_version(out, functools.partial(write, writer))
    target = out if out.suffix == SUFFIXES[format] else out / f"model{SUFFIXES[format]}"
    version = _version_of(target) + 1
    with atomic_path(target) as scratch:
        write(writer, scratch, version)
    return target


def _check_format(format: str, out: Path) -> None:
    if format not in EXPORT_FORMATS:
        hint = suggest(str(format), EXPORT_FORMATS) or f" Formats: {', '.join(EXPORT_FORMATS)}."
        raise UsageError(f"Unknown export format {format!r}.{hint}")
    for other, suffix in SUFFIXES.items():
        if out.suffix == suffix and other != format:
            raise UsageError(f"{out} names a {suffix} file: set format={other}, not {format}.")
    if out.suffix in (".c", ".h"):
        raise UsageError(
            f"{out} names one file, and a C export has several. Give their folder, with format=c "
            f"and prefix={out.stem}."
        )


def _check_options(
    format: str, value: bool | None, quantize: str | None, play: Play | None, prefix: str | None
) -> None:
    if quantize not in (None, "int8"):
        raise UsageError(f'quantize must be "int8" or None, got {quantize!r}.')
    if quantize and format != "litert":
        raise UsageError(f"Only LiteRT is quantised: set format=litert, not {format}.")
    if play and not quantize:
        raise UsageError("env is where a quantised export is played. Add quantize=int8.")
    if prefix is not None and format != "c":
        raise UsageError(f"prefix names the parts of a C export: set format=c, not {format}.")
    if value and format == "c":
        raise UsageError("A C export holds no critic, so it gives no value. Leave out value.")


def _version_of(file: Path) -> int:
    """The version of the export in `file`, or 0 if it holds none."""
    with contextlib.suppress(TfrlError):
        return load_export(file).version
    return 0
