import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.torch import save_file

import featcache
from featcache.backbones.network import Backbone
from featcache.backbones.quiet_openvino import CORE, op, ov
from featcache.backbones.transformer import FloatLayers, transformer_graph
from featcache.backbones.transformer_int8 import Int8Layers, _int8_linear, _rounded, hadamard, integer_weights

PIXELS = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
STARTS = int(os.environ.get("FEATCACHE_TEST_STARTS", "4"))
FAMILIES = ["vit_small_patch14_dinov2.lvd142m", "vit_base_patch16_siglip_224.webli"]


def small_model(family, size, state=None):
    """Two narrow blocks whose every tensor matters, with a few channels far larger than the rest."""
    shape = {"embed_dim": 128, "depth": 2, "num_heads": 2, "img_size": size}
    if state:
        return timm.create_model(family, pretrained=True, pretrained_cfg_overlay={"state_dict": state}, **shape).eval()
    torch.manual_seed(0)
    model = timm.create_model(family, **shape).eval().requires_grad_(False)
    for name, tensor in model.named_parameters():
        is_gain = tensor.dim() == 1 and not name.endswith("bias")
        tensor.normal_(1 if is_gain else 0, 0.2 if tensor.dim() == 1 else 0.06)
    model.pos_embed[..., :2] += 20
    return model


def run(graph, inputs):
    return CORE.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": ov.Type.dynamic})(inputs)[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("trained_size", [64, 112])
def test_the_graphs_give_timms_features(family, trained_size):
    state = small_model(family, trained_size).state_dict()
    expected = Backbone(small_model(family, 64, state))(torch.from_numpy(PIXELS))[0].detach().numpy()
    state = {name: tensor.numpy() for name, tensor in state.items()}
    np.testing.assert_allclose(run(transformer_graph(FloatLayers(state), 64), PIXELS), expected, atol=1e-4)
    for products in ("f32", "bf16") if featcache.cpu_has("AVX512BF16") else ("f32",):
        error = run(transformer_graph(Int8Layers(state, products), 64), PIXELS) - expected
        assert 0 < np.linalg.norm(error) < 0.04 * np.linalg.norm(expected)


@pytest.mark.skipif(not featcache.cpu_has("AVX512BF16"), reason="this processor has no bf16")
def test_large_key_biases_do_not_blur_attention_in_bf16():
    state = {name: tensor.numpy() for name, tensor in small_model(FAMILIES[0], 64).state_dict().items()}
    expected = run(transformer_graph(FloatLayers(state), 64), PIXELS)
    for block in range(2):
        state[f"blocks.{block}.attn.qkv.bias"][128:256] += 1000
    error = run(transformer_graph(Int8Layers(state, "bf16"), 64), PIXELS) - expected
    assert np.linalg.norm(error) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("size", [32, 128])
def test_rotations_are_orthogonal_and_even(size):
    np.testing.assert_allclose(hadamard(size) @ hadamard(size).T, np.eye(size), atol=1e-6)
    np.testing.assert_allclose(np.abs(hadamard(size)), size**-0.5)


@given(arrays(np.float32, (3, 8), elements=st.floats(-1e4, 1e4, width=32)))
def test_no_pair_of_byte_products_can_saturate(weight):
    integers, steps = integer_weights(weight)
    pairs = integers.astype(int).reshape(3, -1, 2)
    assert 255 * max(pairs.clip(min=0).sum(2).max(), -pairs.clip(max=0).sum(2).min()) <= 32767
    assert (np.abs(integers * steps[:, None] - weight) <= 0.501 * steps[:, None]).all()


@pytest.mark.parametrize("width", [384, 3072])
def test_this_processor_computes_the_exact_integers(width):
    """As one with VNNI does, on the values that would saturate first."""
    rng = np.random.default_rng(0)
    weight = rng.choice(np.float32([-1, 0, 1, 1]), (64, width))
    levels = rng.choice(np.float32([-128, 126, 127, 127]), (1, 1, 50, width))
    tokens = op.parameter(levels.shape, np.float32)
    integers, steps = integer_weights(weight)
    found = run(ov.Model([_int8_linear(_rounded(tokens), weight, 0)], [tokens]), levels)
    np.testing.assert_allclose(found, levels.astype(int) @ integers.T.astype(int) * steps, atol=0.25)


def test_threads_that_start_together_do_not_hang_and_need_no_torch(tmp_path, painted):
    """Only a stored graph is met first by the threads: building one sets OpenVINO up."""
    notes = {"featcache": '{"backbone": "dinov2-small", "size": 32, "base_hash": "0"}'}
    save_file(small_model(FAMILIES[0], 32).state_dict(), tmp_path / "w", notes)
    recipe = featcache.make_recipe(weights=tmp_path / "w", precision="int8")
    featcache.Encoder(recipe)
    script = f"""
import sys, threading, featcache
encoder = featcache.Encoder(featcache.Recipe.from_record({recipe.to_record()}), "cpu", threads=4)
from openvino import InferRequest
together, infer = threading.Barrier(4), InferRequest.infer
InferRequest.infer = lambda *arguments: (together.wait(), infer(*arguments))[1]
sys.setswitchinterval(1e-6)
list(encoder.encode([{str(painted / "source/mug/0-0.png")!r}] * 4))
assert "torch" not in sys.modules
"""
    for _ in range(STARTS):
        subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
