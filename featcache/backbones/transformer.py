"""SigLIP's and DINOv2's vision transformers as OpenVINO graphs, built from their weights with no torch and no tracing.

Tokens are (1, 1, count, dim) throughout, which is also the layout of a convolution's channels-last input.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..images.resampling import resampling
from .quantization import PIXEL_MEAN, PIXEL_STD
from .quiet_openvino import constant, op, ov

HEAD_DIM = 64
NORM_EPSILON = 1e-6
CHANNELS = np.array([3])
SIGLIP_PIXEL_SCALE = np.full(3, 127.5)


class FloatLayers:
    """The layers that read and write the residual stream, as timm computes them. `state` has timm's names."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self.state = state

    def enter(self, tokens: Any) -> Any:
        """Embedded patches as the stream holds them."""
        return tokens

    def leave(self, stream: Any) -> Any:
        """The inverse of `enter`, as far as a layer norm can tell."""
        return stream

    def norm(self, tokens: Any, name: str) -> Any:
        standard = op.mvn(tokens, CHANNELS, True, NORM_EPSILON, "inside_sqrt")
        scaled = op.multiply(standard, constant(self.state[f"{name}.weight"]))
        return op.add(scaled, constant(self.state[f"{name}.bias"]))

    def linear(self, tokens: Any, name: str) -> Any:
        product = op.matmul(tokens, constant(self.state[f"{name}.weight"]), False, True)
        return op.add(product, constant(self.state[f"{name}.bias"]))

    def read(self, stream: Any, norm: str, name: str, parts: int = 1, gelu: bool = False) -> list[Any]:
        """A layer norm and the linear layer after it, whose output is cut into equal parts."""
        output = self.linear(self.norm(stream, norm), name)
        return list(op.split(op.gelu(output, "erf") if gelu else output, np.array(3), parts).outputs())

    def attention(self, queries: Any, keys: Any, values: Any) -> Any:
        dim = keys.shape[3]
        queries, keys, values = (
            op.transpose(_reshaped(tokens, 1, -1, dim // HEAD_DIM, HEAD_DIM), np.array([0, 2, 1, 3]))
            for tokens in (queries, keys, values)
        )
        scores = op.matmul(queries, keys, False, True)
        weights = op.softmax(op.multiply(scores, op.constant(HEAD_DIM**-0.5, scores.get_element_type())), 3)
        heads = op.matmul(weights, values, False, False)
        return _reshaped(op.transpose(heads, np.array([0, 2, 1, 3])), 1, 1, -1, dim)

    def write(self, stream: Any, tokens: Any, name: str, layer_scale: str = "") -> Any:
        """The stream plus a linear layer's output, under DINOv2's layer scale if there is one."""
        output = self.linear(tokens, name)
        if layer_scale in self.state:
            output = op.multiply(output, constant(self.state[layer_scale]))
        return op.add(stream, output)

    def mlp(self, stream: Any, block: str, norm: str) -> Any:
        (hidden,) = self.read(stream, f"{block}.{norm}", f"{block}.mlp.fc1", gelu=True)
        return self.write(stream, hidden, f"{block}.mlp.fc2", f"{block}.ls2.gamma")


def transformer_graph(layers: FloatLayers, size: int) -> ov.Model:
    """A graph from (1, size, size, 3) uint8 pixels to the (1, dim) pooled feature."""
    state = layers.state
    depth = sum(name.endswith(".attn.qkv.weight") for name in state)
    has_class_token = "cls_token" in state
    pixels = op.parameter([1, size, size, 3], np.uint8)
    stream = layers.enter(_embedded(state, pixels, size))
    for number in range(depth):
        block = f"blocks.{number}"
        queries, keys, values = layers.read(stream, f"{block}.norm1", f"{block}.attn.qkv", parts=3)
        if has_class_token and number == depth - 1:  # The other tokens' last values are never used.
            stream, queries = (op.gather(tokens, np.array([0]), 2) for tokens in (stream, queries))
        attended = layers.attention(queries, keys, values)
        stream = layers.write(stream, attended, f"{block}.attn.proj", f"{block}.ls1.gamma")
        stream = layers.mlp(stream, block, "norm2")
    pooled = layers.norm(layers.leave(stream), "norm") if has_class_token else _pooled(layers, stream)
    return ov.Model([_reshaped(pooled, 1, -1)], [pixels])


def _embedded(state: Mapping[str, np.ndarray], pixels: Any, size: int) -> Any:
    """The class token if there is one, and the patches, each with its position added."""
    kernel, is_dinov2 = state["patch_embed.proj.weight"], "cls_token" in state
    dim, patch = len(kernel), kernel.shape[-1]
    mean, deviation = (PIXEL_MEAN, PIXEL_STD) if is_dinov2 else (SIGLIP_PIXEL_SCALE, SIGLIP_PIXEL_SCALE)
    normalized = op.divide(op.subtract(op.convert(pixels, "f32"), constant(mean)), constant(deviation))
    channels_first = op.transpose(normalized, np.array([0, 3, 1, 2]))
    maps = op.convolution(channels_first, constant(kernel), [patch] * 2, [0, 0], [0, 0], [1, 1])
    patches = _reshaped(op.transpose(maps, np.array([0, 2, 3, 1])), 1, 1, -1, dim)

    class_position, positions = np.split(state["pos_embed"][0], [int(is_dinov2)])
    side = math.isqrt(len(positions))
    resizing = resampling(side, 0, 1, size // patch, "bicubic")
    positions = np.einsum("ay,bx,yxd->abd", resizing, resizing, positions.reshape(side, side, dim), optimize=True)
    tokens = op.add(patches, constant(positions.reshape(-1, dim) + state["patch_embed.proj.bias"]))
    return op.concat([constant(state["cls_token"][None] + class_position), tokens], 2) if is_dinov2 else tokens


def _pooled(layers: FloatLayers, stream: Any) -> Any:
    """SigLIP's head: one learned query attends to all tokens. What works on that one alone stays in floats."""
    floats = FloatLayers(layers.state)
    query = floats.linear(constant(layers.state["attn_pool.latent"][None]), "attn_pool.q")
    keys, values = layers.read(stream, "norm", "attn_pool.kv", parts=2)
    pooled = floats.linear(floats.attention(query, keys, values), "attn_pool.proj")
    return floats.mlp(pooled, "attn_pool", "norm")


def _reshaped(node: Any, *shape: int) -> Any:
    return op.reshape(node, np.array(shape), False)
