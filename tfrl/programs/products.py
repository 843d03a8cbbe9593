"""Rewrites the float32 matrix products of a function definition into forms that XLA runs faster.

It works on the traced graph, so it serves any layer and any algorithm, gradients included.
"""

from typing import Any

from tfrl.programs.definitions import Definition
from tfrl.programs.nodes import BFLOAT16, FLOAT, INT, RecordedShapes, Replacement, redirect

_THIN_COLUMNS = range(2, 17)
_MIN_THIN_ROWS = 64
# A product with a shorter side, such as an input's or a head's, gains nothing from rounding.
MIN_BFLOAT16_SIDE = 32
_BLOCK = 16


def rewrite_products(definition: Definition, *, bfloat16: bool) -> None:
    """With `bfloat16`, large products round their factors to that, and still sum in float32."""
    shapes = RecordedShapes(definition)
    replaced = {}
    for node in list(definition.node_def):
        if node.op != "MatMul" or node.attr["T"].type != FLOAT:
            continue
        product = _Product(definition, node)
        rows, depth = shapes.of(product.left, 2)[:: -1 if product.transposes_left else 1]
        columns = shapes.of(product.right, 2)[0 if product.transposes_right else 1]
        is_gradient = product.transposes_left and not product.transposes_right
        if bfloat16 and min(rows, depth, columns) >= MIN_BFLOAT16_SIDE:
            replaced[f"{node.name}:product:0"] = product.in_bfloat16(rows, depth)
        elif is_gradient and columns in _THIN_COLUMNS and depth >= _MIN_THIN_ROWS:
            replaced[f"{node.name}:product:0"] = product.with_thin_factor_first()
    redirect(definition, replaced)


class _Product(Replacement):
    """Other ways to compute a `MatMul` node's result."""

    def __init__(self, definition: Definition, node: Any) -> None:
        super().__init__(definition, node)
        self.left, self.right = node.input[:2]
        self.transposes_left, self.transposes_right = (
            name in node.attr and node.attr[name].b for name in ("transpose_a", "transpose_b")
        )

    def with_thin_factor_first(self) -> str:
        """`x' g` as `(g' x)'`, which takes a fifth of the time for a head's gradient `g`."""
        # The two reversals cancel. They keep XLA from folding the transposes back in.
        thin = self._reversed(self._transposed(self.right, [1, 0], FLOAT))
        flipped = self._add("MatMul:product", [thin, self.left], T=FLOAT)
        return self._transposed(self._reversed(flipped), [1, 0], FLOAT)

    def in_bfloat16(self, rows: int, depth: int) -> str:
        left, right = (
            self._add("Cast:y", [factor], SrcT=FLOAT, DstT=BFLOAT16)
            for factor in (self.left, self.right)
        )
        if self.transposes_left:
            # XLA has no bfloat16 kernel for that form, and its plain transpose misses the cache.
            block = max(size for size in range(1, _BLOCK + 1) if depth % size == 0)
            left = self._reshaped(left, [depth // block, block, rows], BFLOAT16)
            left = self._kept_apart(self._transposed(left, [0, 2, 1], BFLOAT16))
            left = self._reshaped(
                self._transposed(left, [1, 0, 2], BFLOAT16), [rows, depth], BFLOAT16
            )
            left = self._kept_apart(left)
        types = {"Ta": BFLOAT16, "Tb": BFLOAT16, "Tout": FLOAT}
        product = self._add("BatchMatMulV3:output", [left, right], **types)
        self._nodes[-1].attr["adj_y"].b = self.transposes_right
        return product

    def _reversed(self, tensor: str) -> str:
        return self._add("ReverseV2:output", [tensor, self._constant([0])], T=FLOAT, Tidx=INT)

    def _kept_apart(self, tensor: str) -> str:
        result = self._add("XlaOptimizationBarrier:output", [tensor])
        self._nodes[-1].attr["T"].list.type.append(BFLOAT16)
        return result
