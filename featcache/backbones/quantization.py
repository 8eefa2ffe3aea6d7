"""A ResNet as an int8 OpenVINO graph, calibrated from its weights alone.

A batch-norm layer states the mean and deviation of each channel that leaves it. Those give every
activation's range, so no image takes part and every machine builds the same integers. The ideas of
equalising channels and correcting biases this way are from Nagel et al. 2019, "Data-Free Quantization".
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..devices import cpu_has
from .quiet_openvino import constant, op, ov

# A range ends this many deviations above the mean. Drawings excite some channels far more than photographs.
DEVIATIONS = 11.0
# How far channels' ranges are evened out, at the cost of less even weights in the next layer: 0 to 1.
EQUALISATION = 0.4
PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406])
PIXEL_STD = 255 * np.array([0.229, 0.224, 0.225])
STEM_PADDING = 3
BATCH_NORM_EPSILON = 1e-5


class Gaussian(NamedTuple):
    """Each channel's mean and deviation, both (channels,)."""

    mean: np.ndarray
    deviation: np.ndarray

    def plus(self, other: Gaussian) -> Gaussian:
        return Gaussian(self.mean + other.mean, np.hypot(self.deviation, other.deviation))

    def rectified(self) -> Gaussian:
        """The mean and deviation after a ReLU."""
        m, s = self.mean, np.maximum(self.deviation, 1e-12)
        above = (1 + np.vectorize(math.erf)(m / s / math.sqrt(2))) / 2
        density = np.exp(-((m / s) ** 2) / 2) / math.sqrt(2 * math.pi)
        mean = m * above + s * density
        square = (m**2 + s**2) * above + m * s * density
        return Gaussian(mean, np.sqrt(np.maximum(square - mean**2, 0)))

    def top(self) -> np.ndarray:
        return np.maximum(self.mean + DEVIATIONS * self.deviation, 1e-6)


@dataclass
class _Maps:
    """A node that holds feature maps divided by `scale`, with the maps' expected `mean`; both (channels,)."""

    node: Any
    scale: np.ndarray
    mean: np.ndarray


def _equalising_scale(top: np.ndarray) -> np.ndarray:
    return np.maximum(top / top.max(), 0.02) ** EQUALISATION


def to_bytes(node: Any, top: float) -> Any:
    low, high = np.float32(0), np.float32(top)
    return op.fake_quantize(node, low, high, low, high, 256)


class _Builder:
    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self.state = state

    def __getitem__(self, name: str) -> np.ndarray:
        # In float64, machines' last-digit differences are far too small to change a rounded weight.
        return self.state[name].astype(np.float64)

    def leaving(self, norm: str) -> Gaussian:
        return Gaussian(self[f"{norm}.bias"], np.abs(self[f"{norm}.weight"]))

    def convolve(self, maps: _Maps, conv: str, norm: str, scale: np.ndarray, stride: int) -> Any:
        """A convolution and its batch norm in one, whose output is divided by `scale`."""
        gain = self[f"{norm}.weight"] / np.sqrt(self[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        bias = (self[f"{norm}.bias"] - gain * self[f"{norm}.running_mean"]) / scale
        weight = self[f"{conv}.weight"] * np.outer(gain / scale, maps.scale)[:, :, None, None]
        step = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-6) / 127
        integers = np.round(weight / step)
        # Rounding shifts the output's mean; the stem also has the pixels' mean to take away.
        wanted = 0 if conv == "conv1" else weight
        bias += ((wanted - integers * step).sum((2, 3)) * (maps.mean / maps.scale)).sum(1)
        kernel = op.multiply(op.convert(op.constant(integers.astype(np.int8)), "f32"), constant(step))
        padding = [0 if conv == "conv1" else weight.shape[2] // 2] * 2
        node = op.convolution(maps.node, kernel, [stride] * 2, padding, padding, [1, 1])
        return op.add(node, constant(bias.reshape(1, -1, 1, 1)))

    def layer(self, maps: _Maps, conv: str, norm: str, stride: int) -> _Maps:
        """Convolution, batch norm, ReLU."""
        output = self.leaving(norm)
        scale = _equalising_scale(output.top())
        node = op.relu(self.convolve(maps, conv, norm, scale, stride))
        return _Maps(to_bytes(node, (output.top() / scale).max()), scale, output.rectified().mean)

    def stage(self, maps: _Maps, stage: int) -> _Maps:
        """Residual blocks. They add into one stream, so they share one scale."""
        count = len({name.split(".")[1] for name in self.state if name.startswith(f"layer{stage}.")})
        blocks = [f"layer{stage}.{index}" for index in range(count)]
        depth = 3 if f"{blocks[0]}.conv3.weight" in self.state else 2
        shortcut = [f"{blocks[0]}.downsample.{part}" for part in (0, 1)]
        projects = f"{shortcut[0]}.weight" in self.state
        stream = self.leaving(shortcut[1]) if projects else self.leaving("bn1").rectified()
        sums = []
        for block in blocks:
            sums.append(stream.plus(self.leaving(f"{block}.bn{depth}")))
            stream = sums[-1].rectified()
        scale = _equalising_scale(np.max([total.top() for total in sums], 0)) if projects else maps.scale
        for block, total in zip(blocks, sums, strict=True):
            stride = 2 if stage > 1 and block == blocks[0] else 1
            branch = self.layer(maps, f"{block}.conv1", f"{block}.bn1", stride if depth == 2 else 1)
            if depth == 3:
                branch = self.layer(branch, f"{block}.conv2", f"{block}.bn2", stride)
            node = self.convolve(branch, f"{block}.conv{depth}", f"{block}.bn{depth}", scale, 1)
            if projects and block == blocks[0]:
                node = op.relu(op.add(node, self.convolve(maps, shortcut[0], shortcut[1], scale, stride)))
            else:
                node = op.relu(op.add(node, maps.node))
            if stage < 4 or block != blocks[-1]:
                node = to_bytes(node, (total.top() / scale).max())
            maps = _Maps(node, scale, total.rectified().mean)
        return maps


def _padded_pixels(pixels: Any, size: int) -> Any:
    """(1, size, size, 3) bytes as channels first, framed in the mean colour, which normalises to zero."""
    grey, wide = np.round(PIXEL_MEAN).astype(np.uint8), size + 2 * STEM_PADDING
    for axis, shape in ((2, (1, size, STEM_PADDING, 3)), (1, (1, STEM_PADDING, wide, 3))):
        frame = op.constant(np.broadcast_to(grey, shape).copy())
        pixels = op.concat([frame, pixels, frame], axis)
    node = op.transpose(op.convert(pixels, "f32"), np.array([0, 3, 1, 2]))
    # Without VNNI, x86 adds products of bytes in 16 bits, which bright pixels overflow. The stem's
    # integers are then multiplied as floats, to the same result.
    return to_bytes(node, 255) if cpu_has("AVX512VNNI") else node


def int8_resnet(state: Mapping[str, np.ndarray], size: int) -> ov.Model:
    """A graph from (1, size, size, 3) uint8 pixels to the pooled feature and, with `fc`, the last layer."""
    build = _Builder(state)
    pixels = op.parameter([1, size, size, 3], np.uint8)
    maps = build.layer(_Maps(_padded_pixels(pixels, size), 1 / PIXEL_STD, PIXEL_MEAN / PIXEL_STD), "conv1", "bn1", 2)
    maps.node = op.max_pool(maps.node, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    for stage in (1, 2, 3, 4):
        maps = build.stage(maps, stage)
    outputs = [op.multiply(op.reduce_mean(maps.node, np.array([2, 3])), constant(maps.scale))]
    if "fc.weight" in state:
        product = op.matmul(outputs[0], constant(state["fc.weight"]), False, True)
        outputs.append(op.add(product, constant(state["fc.bias"])))
    return ov.Model(outputs, [pixels])
