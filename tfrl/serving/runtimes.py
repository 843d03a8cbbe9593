"""Runs LiteRT and ONNX programs on named arrays. No TensorFlow."""

import dataclasses
import io
import threading
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.console import silenced
from tfrl.errors import UsageError, import_extra
from tfrl.models.inputs import Arrays
from tfrl.serving.manifest import MANIFEST_FILE, MANIFEST_KEY
from tfrl.serving.names import DEFAULT
from tfrl.serving.tensors import Spec

Runner = Callable[[Arrays], Arrays]
_ONNX_FLOATS = {"float": "float32", "double": "float64"}


@dataclasses.dataclass(frozen=True)
class Program:
    """A loaded function. `run` casts its inputs, and may be called from several threads."""

    run: Runner
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]


def litert_interpreter() -> Any:
    """LiteRT's `Interpreter` class."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise UsageError(
            f"This needs LiteRT, which cannot be imported ({error}). "
            "Run pip install ai-edge-litert."
        ) from error
    return Interpreter


def load_litert(content: bytes) -> tuple[Program, str | None]:
    """The program in a .tflite file, and its manifest's text if it has one."""
    with silenced():
        interpreter = litert_interpreter()(model_content=content, num_threads=1)
        signature = interpreter.get_signature_runner(DEFAULT)
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        # The interpreter refuses to run while a signature runner is alive.
        del signature
        interpreter.allocate_tensors()
    feeds = [(name, detail["index"], detail["dtype"]) for name, detail in inputs.items()]
    fetches = [(name, detail["index"]) for name, detail in outputs.items()]
    lock, allocated = threading.Lock(), 1

    def run(arrays: Arrays) -> Arrays:
        nonlocal allocated
        with lock:
            if (rows := len(arrays[feeds[0][0]])) != allocated:
                allocated = -1
                for name, index, _ in feeds:
                    interpreter.resize_tensor_input(index, arrays[name].shape)
                interpreter.allocate_tensors()
                allocated = rows
            for name, index, dtype in feeds:
                interpreter.set_tensor(index, arrays[name].astype(dtype, copy=False))
            interpreter.invoke()
            return {name: interpreter.get_tensor(index) for name, index in fetches}

    def specs(details: dict[str, Any]) -> dict[str, Spec]:
        return {name: Spec.of(x["dtype"], x["shape_signature"]) for name, x in details.items()}

    return Program(run, specs(inputs), specs(outputs)), _appended_manifest(content)


def load_onnx(content: bytes) -> tuple[Program, str | None]:
    """The program in an .onnx file, and its manifest's text if it has one."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    # Idle threads would otherwise spin between calls, and take a server's processors.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    inputs, outputs = (
        {tensor.name: Spec.of(_onnx_dtype(tensor.type), tensor.shape) for tensor in tensors}
        for tensors in (session.get_inputs(), session.get_outputs())
    )
    names = list(outputs)

    def run(arrays: Arrays) -> Arrays:
        feeds = {name: arrays[name].astype(x.dtype, copy=False) for name, x in inputs.items()}
        return dict(zip(names, session.run(names, feeds), strict=True))

    manifest = session.get_modelmeta().custom_metadata_map.get(MANIFEST_KEY)
    return Program(run, inputs, outputs), manifest


def _onnx_dtype(name: str) -> np.dtype[Any]:
    element = name.removeprefix("tensor(").removesuffix(")")
    return np.dtype(_ONNX_FLOATS.get(element, element))


def _appended_manifest(content: bytes) -> str | None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        if MANIFEST_FILE.encode() in content:
            raise ValueError("its end is cut off.")
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(MANIFEST_FILE).decode() if MANIFEST_FILE in archive.namelist() else None
