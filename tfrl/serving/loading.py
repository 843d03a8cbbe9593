"""Finds an export on disk and loads it into its runtime. Only a SavedModel imports TensorFlow."""

import dataclasses
import os
from pathlib import Path

from tfrl.errors import StorageError, TfrlError, UsageError, first_line
from tfrl.files import PathLike
from tfrl.serving import SUFFIXES
from tfrl.serving.manifest import SAVED_MODEL_MANIFEST, Manifest, parse_manifest
from tfrl.serving.names import CODED, DEFAULT, EXPLORE
from tfrl.serving.runtimes import Program, load_litert, load_onnx
from tfrl.serving.versions import SAVED_MODEL_FILE, numbered_versions

_LITERT_IDENTIFIER = b"TFL3"


@dataclasses.dataclass(frozen=True)
class Export:
    """A loaded export.

    Attributes:
        program: Its policy on arrays, with categories as codes. One that can sample takes noise.
        signatures: What its runtime offers, by name.
        version: The number of its folder, or else the one in its manifest, or else 1.
    """

    program: Program
    signatures: dict[str, Program]
    manifest: Manifest | None
    version: int


def find_exports(path: PathLike) -> list[Path]:
    """The export at `path`, or the versions in that folder with the newest first."""
    path = Path(path).expanduser()
    if os.path.isfile(path) or os.path.isfile(path / SAVED_MODEL_FILE):
        return [path]
    versions = [folder for _, folder in sorted(numbered_versions(path).items(), reverse=True)]
    files = [path / f"model{suffix}" for suffix in SUFFIXES.values()]
    files = [file for file in files if os.path.isfile(file)]
    if len(files) + bool(versions) > 1:
        choices = " or ".join(map(str, [*versions[:1], *files]))
        raise UsageError(f"{path} holds exports in several formats. Name one: {choices}.")
    if os.path.isfile(path / "run.json"):
        raise UsageError(f"{path} is a run. Export it first: tfrl export {path} --out=FOLDER.")
    if not (versions or files) and any(path.glob("*_manifest.json")):
        raise UsageError(f"{path} holds C, which only your own program runs. Export it as litert.")
    if not (versions or files):
        raise UsageError(
            f"There is no export at {path}. Name a SavedModel's folder or the one above it, or a "
            ".tflite or .onnx file."
        )
    return versions or files


def load_export(path: Path) -> Export:
    """Loads one SavedModel's folder, or one LiteRT or ONNX file."""
    try:
        return _load_folder(path) if path.is_dir() else _load_file(path)
    except TfrlError:
        raise
    except Exception as error:  # Each runtime has errors of its own, with no common base.
        reason = first_line(error)
        raise StorageError(f"Could not load {path} as an exported policy: {reason}") from error


def _load_file(path: Path) -> Export:
    content = path.read_bytes()
    is_litert = content[4:8] == _LITERT_IDENTIFIER or path.suffix == SUFFIXES["litert"]
    program, text = (load_litert if is_litert else load_onnx)(content)
    manifest = parse_manifest(text, path) if text else None
    return Export(program, {DEFAULT: program}, manifest, manifest["version"] if manifest else 1)


def _load_folder(path: Path) -> Export:
    manifest, file = None, path / SAVED_MODEL_MANIFEST
    if file.exists():
        manifest = parse_manifest(file.read_text(encoding="utf-8"), path)
        if manifest["kind"] != "policy":
            raise UsageError(f"{path} holds a {manifest['kind']}. Use tf.saved_model.load.")
    from tfrl.serving.tf_runtime import function_program, load_saved_model

    loaded = load_saved_model(path)
    if hasattr(loaded, EXPLORE) and manifest is None:
        raise StorageError(f"{path} is incomplete: it lacks {SAVED_MODEL_MANIFEST}.")
    version = int(path.name) if path.name.isdecimal() else manifest["version"] if manifest else 1
    signatures = {name: function_program(x, loaded) for name, x in loaded.signatures.items()}
    if manifest:
        program = function_program(getattr(loaded, EXPLORE), loaded)
    else:
        program = signatures.get(CODED) or signatures[DEFAULT]
    return Export(program, signatures, manifest, version)
