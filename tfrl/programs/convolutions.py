"""Rewrites small convolutions and their gradients as matrix products of gathered patches.

Inside a loop on a CPU, XLA's own convolutions are many times slower than TensorFlow's. So a network
with a convolution that is not rewritten trains without XLA.
"""

import math
from typing import Any

import numpy as np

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
        (image, kernel, convolved), pixels = self._tensors, self._pixels()
        taps, (channels, filters) = pixels.shape[1], self._kernel[2:]
        if self._operation == "Conv2D":
            matrix = self._reshaped(kernel, [taps * channels, filters], FLOAT)
            return self._product(self._patches(image, self._image, pixels), matrix, self._convolved)
        if self._operation == "Conv2DBackpropFilter":
            rows = self._reshaped(convolved, [_rows(self._convolved), filters], FLOAT)
            patches = self._patches(image, self._image, pixels)
            return self._product(patches, rows, self._kernel, transposes_left=True)
        # For each pixel and tap, the one position that read it there, if any did.
        readers = np.full((math.prod(self._image[1:3]) + 1, taps), len(pixels))
        readers[pixels, np.arange(taps)] = np.arange(len(pixels))[:, None]
        flipped = self._transposed(kernel, [0, 1, 3, 2], FLOAT)
        matrix = self._reshaped(flipped, [taps * filters, channels], FLOAT)
        patches = self._patches(convolved, self._convolved, readers[:-1])
        return self._product(patches, matrix, self._image)

    def _pixels(self) -> np.ndarray:
        """`[positions, taps]`: the pixel that each tap reads, or for padding the number of all."""
        along = []
        for axis in (1, 2):
            stride = self._attr["strides"].list.i[axis]
            dilation = self._attr["dilations"].list.i[axis] if "dilations" in self._attr else 1
            starts = np.arange(self._convolved[axis]) * stride
            read = starts[:, None] + np.arange(self._kernel[axis - 1]) * dilation
            along.append(read - max(read.max() + 1 - self._image[axis], 0) // 2)
        row, column = along[0][:, None, :, None], along[1][None, :, None, :]
        height, width = self._image[1:3]
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        pixels = np.where(is_inside, row * width + column, height * width)
        return pixels.reshape(math.prod(self._convolved[1:3]), -1)

    def _patches(self, images: str, shape: list[int], pixels: np.ndarray) -> str:
        """`[B * positions, taps * channels]`, with zeros for a pixel past the last."""
        batch, height, width, channels = shape
        flat = self._reshaped(images, [batch, height * width, channels], FLOAT)
        if pixels.max() == height * width:
            padding = self._constant([[0, 0], [0, 1], [0, 0]])
            flat = self._add("Pad:output", [flat, padding], T=FLOAT, Tpaddings=INT)
        inputs = [flat, self._constant(pixels.ravel()), self._constant(1)]
        gathered = self._add("GatherV2:output", inputs, Tparams=FLOAT, Tindices=INT, Taxis=INT)
        rows = _rows([batch, len(pixels), channels])
        return self._reshaped(gathered, [rows, pixels.shape[1] * channels], FLOAT)

    def _product(
        self, left: str, right: str, shape: list[int], *, transposes_left: bool = False
    ) -> str:
        product = self._add("MatMul:product", [left, right], T=FLOAT)
        self._nodes[-1].attr["transpose_a"].b = transposes_left
        return self._reshaped(product, shape, FLOAT)


def _rows(shape: list[int]) -> int:
    """The product of all axes but the last, or -1 if the first is unknown."""
    return max(math.prod(shape[:-1]), -1)
