"""A vision transformer's linear layers in int8, with no calibration images.

A few channels of a transformer are far larger than the rest, and would use up a byte's range. A rotation spreads them
over many channels, and the next layer's weights undo it (Ashkboos et al. 2024, "QuaRot").
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .quantization import to_bytes
from .quiet_openvino import constant, op
from .transformer import CHANNELS, NORM_EPSILON, FloatLayers

# The stream's rotation is folded into the weights. An MLP's hidden layer is rotated as the graph runs.
STREAM_BLOCK = 128
HIDDEN_BLOCK = 32
# A normalised, rotated token has a deviation of 1 whatever the image, so this range is fixed.
DEVIATIONS = 4.5
ZERO_POINT = 128
LARGEST = 127


def hadamard(size: int) -> np.ndarray:
    """An orthogonal (size, size) matrix whose entries are all equally large, with its rows' signs scrambled."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(size // 8), np.uint8))  # The same everywhere.
    return matrix * np.where(bits, size**-0.5, -(size**-0.5)).astype(np.float32)[:, None]


def rotated(values: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """(..., dim) values, with each block of their last axis rotated."""
    return (values.reshape(-1, len(rotation)) @ rotation).reshape(values.shape)


def integer_weights(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(out, in) int8 weights and their (out,) steps.

    Without VNNI, x86 adds the byte products of each two neighbouring inputs in 16 bits. No two neighbours here add up
    to more than 128, so that sum never saturates, and processors with and without VNNI compute the same integers.
    """
    top = np.maximum(np.abs(weight).max(1), np.abs(weight[:, ::2] + weight[:, 1::2]).max(1))
    steps = np.maximum(top, 1e-12) / LARGEST
    return np.rint(weight / steps[:, None]).astype(np.int8), steps


class Int8Layers(FloatLayers):
    """The stream is kept centred and rotated, so that a layer norm only divides by a token's length.

    `products` is the type of attention and of the hidden layers' rotation: "f32" or "bf16". The rest stays in f32,
    which costs no time.
    """

    def __init__(self, state: Mapping[str, np.ndarray], products: str = "f32") -> None:
        super().__init__(state)
        self.products = products
        self.stream_rotation, self.hidden_rotation = hadamard(STREAM_BLOCK), hadamard(HIDDEN_BLOCK)

    def enter(self, tokens: Any) -> Any:
        return _rotate(op.subtract(tokens, op.reduce_mean(tokens, CHANNELS, True)), self.stream_rotation)

    def leave(self, stream: Any) -> Any:
        return _rotate(stream, self.stream_rotation.T)

    def read(self, stream: Any, norm: str, name: str, parts: int = 1, gelu: bool = False) -> list[Any]:
        """Each part has a product of its own: cutting one output would copy it twice."""
        weight, step = self.state[f"{name}.weight"], DEVIATIONS / LARGEST
        bias = self.state[f"{name}.bias"] + weight @ self.state[f"{norm}.bias"]
        if name.endswith("qkv") and self.products == "bf16":
            # The softmax cancels the keys' bias, which would use up bf16's digits.
            bias[len(bias) // 3 : -len(bias) // 3] = 0
        weight = rotated(weight * (step * self.state[f"{norm}.weight"]), self.stream_rotation)
        variance = op.reduce_mean(op.multiply(stream, stream), CHANNELS, True)
        gain = op.divide(constant(1 / step), op.sqrt(op.add(variance, constant(NORM_EPSILON))))
        unsigned = _rounded(op.multiply(stream, gain))
        layers = zip(np.split(weight, parts), np.split(bias, parts), strict=True)
        return [_int8_linear(unsigned, *layer, gelu=gelu) for layer in layers]

    def attention(self, queries: Any, keys: Any, values: Any) -> Any:
        inputs = (op.convert(tokens, self.products) for tokens in (queries, keys, values))
        return op.convert(super().attention(*inputs), "f32")

    def write(self, stream: Any, tokens: Any, name: str, layer_scale: str = "") -> Any:
        """The input has no known range, so each token is scaled by its own largest value."""
        affine = np.column_stack([self.state[f"{name}.weight"], self.state[f"{name}.bias"]]).T
        affine = affine * self.state.get(layer_scale, np.float32(1))
        affine = rotated(affine - affine.mean(1, keepdims=True), self.stream_rotation)
        weight, bias = np.ascontiguousarray(affine[:-1].T), affine[-1]
        if name.endswith("fc2"):
            tokens = _rotate(tokens, self.hidden_rotation, self.products)
            weight = rotated(weight, self.hidden_rotation)
        largest = op.maximum(op.reduce_max(op.abs(tokens), CHANNELS, True), constant(1e-12))
        levels = op.multiply(tokens, op.divide(constant(LARGEST), largest))
        output = op.multiply(_int8_linear(_rounded(levels), weight / LARGEST, 0), largest)
        return op.add(stream, op.add(output, constant(bias)))


def _rotate(tokens: Any, rotation: np.ndarray, products: str = "f32") -> Any:
    blocks = op.reshape(op.convert(tokens, products), np.array([-1, len(rotation)]), False)
    blocks = op.matmul(blocks, op.convert(constant(rotation.T), products), False, True)
    return op.convert(op.reshape(blocks, np.array(tokens.shape), False), "f32")


def _rounded(levels: Any) -> Any:
    """Values from -128 to 127 as bytes."""
    return to_bytes(op.add(levels, constant(ZERO_POINT)), 255)


def _int8_linear(unsigned: Any, weight: np.ndarray, bias: np.ndarray | float, gelu: bool = False) -> Any:
    """A linear layer on `_rounded` values.

    It is a 1x1 convolution, since OpenVINO's int8 matrix product is no faster than fp32 on AVX2.
    """
    integers, steps = integer_weights(weight)
    kernel = op.convert(op.constant(integers[:, :, None, None]), "f32")
    kernel = op.multiply(kernel, constant(steps[:, None, None, None]))
    maps = op.convolution(op.transpose(unsigned, np.array([0, 3, 1, 2])), kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    maps = op.add(maps, constant((bias - ZERO_POINT * steps * integers.sum(1))[None, :, None, None]))
    return op.transpose(op.gelu(maps, "erf") if gelu else maps, np.array([0, 2, 3, 1]))
