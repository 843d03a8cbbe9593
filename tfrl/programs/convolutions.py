"""Rewrites small convolutions and their gradients as matrix products of patches.

Inside a loop on a CPU, XLA's own convolutions are many times slower than TensorFlow's. So a network
with a convolution that is not rewritten trains without XLA.
"""

import math
from typing import Any, NamedTuple

from tfrl.programs.definitions import Definition
from tfrl.programs.nodes import FLOAT, INT, RecordedShapes, Replacement, redirect

# How the names of their operations begin.
CONVOLUTIONS = ("Conv", "DepthwiseConv")
# The most numbers in the patches of one sample. Beyond, copying them costs more than XLA saves.
_MAX_PATCHES = 16_384
# Where each operation has its image, its kernel and the convolved image: an input, or its result.
_RESULT = -1
_PLACES = {
    "Conv2D": (0, 1, _RESULT),
    "Conv2DBackpropInput": (_RESULT, 1, 2),
    "Conv2DBackpropFilter": (0, _RESULT, 2),
}
# A slice's stop that takes a whole axis, also one of unknown size.
_END = 2**31 - 1


class _Windows(NamedTuple):
    """Along one axis: window i reads `start + i * stride`, for each of the `starts`.

    The places count after `before` zeros, and with `between` zeros after each number but the last.
    """

    starts: range
    stride: int
    positions: int
    before: int
    between: int


def rewrite_convolutions(definition: Definition) -> None:
    shapes, replaced = RecordedShapes(definition), {}
    for node in list(definition.node_def):
        if node.op in _PLACES and (own := _Convolution(definition, node, shapes)).is_small():
            replaced[f"{node.name}:output:0"] = own.as_product()
    redirect(definition, replaced)


def has_large_convolution(definition: Definition) -> bool:
    """Whether it holds one that `rewrite_convolutions` would leave as it is."""
    shapes = RecordedShapes(definition)
    return any(
        node.op not in _PLACES or not _Convolution(definition, node, shapes).is_small()
        for node in definition.node_def
        if node.op.startswith(CONVOLUTIONS)
    )


class _Convolution(Replacement):
    """Of images `[B, H, W, C]` with a kernel `[KH, KW, C, F]`, or one of its two gradients."""

    def __init__(self, definition: Definition, node: Any, shapes: RecordedShapes) -> None:
        super().__init__(definition, node)
        self._operation, self._attr = node.op, node.attr
        references = [*node.input[:3], f"{node.name}:output:0"]
        self._tensors = [references[place] for place in _PLACES[node.op]]
        self._image, self._kernel, self._convolved = (shapes.of(x, 4) for x in self._tensors)

    def is_small(self) -> bool:
        sizes = [*self._image[1:], *self._kernel, *self._convolved[1:]]
        layout = self._attr["data_format"].s if "data_format" in self._attr else b"NHWC"
        is_plain = layout == b"NHWC" and self._attr["padding"].s in (b"SAME", b"VALID")
        if min(sizes) < 1 or not is_plain or self._attr["T"].type != FLOAT:
            return False
        is_grouped = self._image[3] != self._kernel[2]
        patches = math.prod([*self._convolved[1:3], *self._kernel[:3]])
        return not is_grouped and patches <= _MAX_PATCHES

    def as_product(self) -> str:
        image, kernel, convolved = self._tensors
        taps, (channels, filters) = math.prod(self._kernel[:2]), self._kernel[2:]
        if self._operation == "Conv2D":
            matrix = self._reshaped(kernel, [taps * channels, filters], FLOAT)
            return self._product(self._patches(image, self._image), matrix, self._convolved)
        if self._operation == "Conv2DBackpropFilter":
            rows = self._reshaped(convolved, [_rows(self._convolved), filters], FLOAT)
            patches = self._patches(image, self._image)
            return self._product(patches, rows, self._kernel, transposes_left=True)
        flipped = self._transposed(kernel, [0, 1, 3, 2], FLOAT)
        matrix = self._reshaped(flipped, [taps * filters, channels], FLOAT)
        return self._product(self._patches(convolved, self._convolved), matrix, self._image)

    def _windows(self, axis: int) -> _Windows:
        stride = self._attr["strides"].list.i[axis]
        dilation = self._attr["dilations"].list.i[axis] if "dilations" in self._attr else 1
        size, positions = self._image[axis], self._convolved[axis]
        reach = (self._kernel[axis - 1] - 1) * dilation
        padding = max((positions - 1) * stride + reach + 1 - size, 0) // 2
        if self._operation != "Conv2DBackpropInput":
            return _Windows(range(0, reach + 1, dilation), stride, positions, padding, 0)
        # Each pixel reads, for each tap, the one position that read it there, if any did.
        return _Windows(range(padding + reach, padding - 1, -dilation), 1, size, reach, stride - 1)

    def _patches(self, images: str, shape: list[int]) -> str:
        """`[B * positions, taps * channels]`. Slices take XLA far less time than a gather."""
        shape = list(shape)
        for axis in (2, 1):
            windows = self._windows(axis)
            span = (windows.positions - 1) * windows.stride + 1
            padded = self._padded(images, axis, windows, max(windows.starts) + span - shape[axis])
            taps = [self._sliced(padded, axis, x, x + span, windows.stride) for x in windows.starts]
            images = taps[0] if len(taps) == 1 else self._joined(taps)
            shape[axis], shape[3] = windows.positions, shape[3] * len(taps)
        return self._reshaped(images, [_rows(shape), shape[3]], FLOAT)

    def _padded(self, images: str, axis: int, windows: _Windows, after: int) -> str:
        zero = self._add("Cast:y", [self._constant(0)], SrcT=INT, DstT=FLOAT)
        widths = [self._along(axis, x, 0) for x in (windows.before, max(after, 0), windows.between)]
        return self._add("XlaPad:output", [images, zero, *widths], T=FLOAT, Tindices=INT)

    def _sliced(self, images: str, axis: int, start: int, stop: int, stride: int) -> str:
        bounds = [self._along(axis, *pair) for pair in ((start, 0), (stop, _END), (stride, 1))]
        return self._add("StridedSlice:output", [images, *bounds], T=FLOAT, Index=INT)

    def _joined(self, taps: list[str]) -> str:
        result = self._add("ConcatV2:output", [*taps, self._constant(3)], T=FLOAT, Tidx=INT)
        self._nodes[-1].attr["N"].i = len(taps)
        return result

    def _along(self, axis: int, number: int, others: int) -> str:
        return self._constant([number if each == axis else others for each in range(4)])

    def _product(
        self, left: str, right: str, shape: list[int], *, transposes_left: bool = False
    ) -> str:
        product = self._add("MatMul:product", [left, right], T=FLOAT)
        self._nodes[-1].attr["transpose_a"].b = transposes_left
        return self._reshaped(product, shape, FLOAT)


def _rows(shape: list[int]) -> int:
    """The product of all axes but the last, or -1 if the first is unknown."""
    return max(math.prod(shape[:-1]), -1)
