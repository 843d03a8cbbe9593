"""Only `tfrl.programs` reads TensorFlow's graph definitions or uses a private name of Keras."""

import ast
import re
from pathlib import Path

import keras
import pytest

import tfrl

PACKAGE = Path(tfrl.__file__).parent
GRAPH_NAMES = {
    *("as_graph_def", "GraphDef", "from_graph_def", "import_graph_def", "function_def", "node_def"),
    *("op_def", "op", "get_operations", "consumers", "outer_graph"),
    *("captures", "external_captures", "captured_inputs"),
}
PRIVATE_MODULES = re.compile(r"(keras\.src|tensorflow\.(python|core|compiler))\b")


@pytest.fixture(scope="module")
def private_names():
    """Those that Keras's own objects have."""
    layer = keras.layers.Dense(1)
    model, optimizer = keras.Sequential([keras.Input((1,)), layer]), keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay([layer.bias], ["bias"])
    objects = layer, layer.kernel, model, optimizer, keras.layers.GRU(1), keras.StatelessScope()
    return {name for value in objects for name in dir(value) if re.match("_[^_]", name)}


def offences(source, private_names):
    """The forbidden names in `source`. A private name that it defines itself is not Keras's."""
    own = {*re.findall(r"def (_\w+)", source), *re.findall(r"self\.(_\w+)(?=[^=\n(]* = )", source)}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name("keras"), attr="src" as name):
                found = True
            case ast.Attribute(attr=name):
                found = name in GRAPH_NAMES | private_names - own
            case ast.Constant(str(name)) | ast.ImportFrom(module=str(name)) | ast.alias(name=name):
                found = name in private_names or PRIVATE_MODULES.match(name)
            case _:
                continue
        if found:
            yield name


@pytest.mark.parametrize(
    "line",
    [
        "layer._flatten_layers()",
        "self._flatten_layers()",
        "getattr(optimizer, '_exclude_from_weight_decay', ())",
        "from keras.src import backend",
        "import tensorflow.python.framework",
        "keras.src.backend.any_symbolic_tensors(x)",
        "traced.graph.as_graph_def()",
        "tensor.op.type",
    ],
)
def test_each_way_in_is_noticed(line, private_names):
    assert list(offences(line, private_names))


def test_no_other_package_uses_them(private_names):
    paths = set(PACKAGE.rglob("*.py")) - set((PACKAGE / "programs").rglob("*.py"))
    found = {
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in paths
        for name in offences(path.read_text(), private_names)
    }
    assert paths and not found, f"Put these behind a function in tfrl/programs: {sorted(found)}"
