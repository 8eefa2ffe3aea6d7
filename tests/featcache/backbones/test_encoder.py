import dataclasses
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms import functional

import featcache
from featcache import Encoder, InputError, make_recipe
from featcache.backbones.network import load_backbone
from featcache.backbones.recipe import INT8_MEASURED
from featcache.backbones.torch_runner import without_tf32
from featcache.images import device_decoding
from featcache.images.decoding import load_views
from featcache.images.device_decoding import Jpeg, decode_on_device, read_for_device

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(scope="module")
def files(painted):
    return sorted((painted / "source").rglob("*.png"))


@pytest.fixture(scope="module")
def tiny(painted):
    return featcache.open_cache(painted / "source.cache").recipe


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory, files, tiny):
    """Random weights whose batch norm describes the painted images, as a trained network's does its own."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18", zero_init_last=False, num_classes=7)
    torch.optim.swa_utils.update_bn([torch.stack([normalized(file, 64) for file in files])], model)
    save_file(model.state_dict(), path := tmp_path_factory.mktemp("weights") / "resnet18.safetensors")
    return make_recipe(backbone="resnet18.tv_in1k", weights=path, size=64, precision="fp32")


def normalized(file, size):
    pixels = functional.to_tensor(functional.resize(Image.open(file), [size, size]))
    return functional.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def features(recipe, files, device="cpu", layer="pooled", **options):
    return np.stack([result[layer] for result in Encoder(recipe, device, **options).encode(files)])


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("device", DEVICES)
def test_fp32_is_what_timm_and_torchvision_give(resnet18, files, device):
    model = timm.create_model("resnet18", num_classes=7, checkpoint_path=featcache.weights_file(resnet18)).eval()
    expected = model(torch.stack([normalized(file, 64) for file in files[:5]])).detach()
    np.testing.assert_allclose(features(resnet18, files[:5], device, "logits")[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16", "int8"])
def test_precisions_agree_and_ignore_the_batch(resnet18, files, precision, device):
    exact = dataclasses.replace(resnet18, views=3)
    encoder = Encoder(dataclasses.replace(exact, precision=precision), device, threads=2)
    first, unreadable, *others = encoder.encode([files[0], files[0].parent / "gone.png", files[15], files[25]])
    assert "No such file" in unreadable
    for layer in ("pooled", "logits"):
        found = np.stack([result[layer] for result in (first, *others)])
        assert found.dtype == np.float32
        assert cosines(found, features(exact, [files[0], files[15], files[25]], layer=layer)).min() > 0.97
    np.testing.assert_array_equal(next(encoder.encode([files[25]]))["pooled"], others[-1]["pooled"])


def test_fine_tuning_measures_int8_on_its_own_weights(resnet18, files, tmp_path, monkeypatch):
    monkeypatch.setitem(INT8_MEASURED, "resnet18", resnet18.weights_hash)
    chosen = files[::4]
    images = featcache.Labelled(chosen, [file.parent.name for file in chosen])
    schedule = featcache.Schedule(steps=2, batch_size=4, held_back=0)
    tuned = featcache.finetune_files(resnet18, images, out=tmp_path / "w", schedule=schedule)
    int8, exact = (features(make_recipe(weights=tuned.path, precision=each), chosen) for each in ("int8", "fp32"))
    assert tuned.notes["int8_cosine"] == pytest.approx(cosines(int8, exact).mean(), abs=2e-4)


def test_files_stream(tiny, files):
    taken = itertools.count()
    next(Encoder(tiny, "cpu", threads=2).encode(files[0] for _ in taken))
    assert next(taken) < 100


def test_a_transformer_runs_at_another_size_than_its_own(tmp_path, files):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w")
    recipe = make_recipe(backbone="test_vit", weights=tmp_path / "w", size=32, precision="fp32")
    assert {layer: rows.shape for layer, rows in next(Encoder(recipe).encode(files)).items()} == {"pooled": (1, 64)}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_missing_layers_are_never_left_random(resnet18, tmp_path, precision):
    state = load_file(featcache.weights_file(resnet18))
    del state["fc.weight"], state["fc.bias"]
    save_file(state, tmp_path / "headless")
    assert Encoder(make_recipe(weights=tmp_path / "headless", like=resnet18, precision=precision))
    del state["layer2.0.conv1.weight"]
    save_file(state, tmp_path / "holed")
    with pytest.raises(InputError, match=r"layer2\.0\.conv1"):
        Encoder(make_recipe(weights=tmp_path / "holed", like=resnet18, precision=precision))


@pytest.mark.parametrize("backbone", ["dla46_c", "convnextv2_atto.fcmae"])
def test_networks_that_timm_loads_loosely_are_checked_too(tiny, tmp_path, backbone):
    def load(state):
        save_file(state, tmp_path / "w")
        return load_backbone(make_recipe(backbone=backbone, weights=tmp_path / "w", size=32))

    state = timm.create_model(backbone).state_dict()
    first = next(iter(state))
    torch.testing.assert_close(load(state).model.state_dict()[first], state[first])
    with pytest.raises(InputError, match="they lack"):
        load({name: tensor for name, tensor in state.items() if name != first})
    with pytest.raises(InputError, match="--backbone"):
        load(load_file(featcache.weights_file(tiny)))
    with pytest.raises(InputError, match="no place for"):
        load(state | {f"{first.partition('.')[0]}.9.weight": torch.ones(1)})


def test_a_distilled_network_takes_classifiers_of_any_width(tmp_path):
    save_file(timm.create_model("deit_tiny_distilled_patch16_224", num_classes=5).state_dict(), tmp_path / "w")
    recipe = make_recipe(backbone="deit_tiny_distilled_patch16_224", weights=tmp_path / "w", size=32)
    assert load_backbone(recipe).model.head_dist.out_features == 5


def test_a_cpu_computes_a_gpus_recipe_in_fp32(resnet18, files):
    half = dataclasses.replace(resnet18, precision="fp16")
    np.testing.assert_array_equal(features(half, files[:1]), features(resnet18, files[:1]))


def test_tf32_is_put_back():
    with without_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32


def test_resize_matrices_are_bounded(tiny, monkeypatch):
    monkeypatch.setattr(device_decoding, "MATRIX_BYTES", 50_000)
    for width in range(100, 120):
        device_decoding.resize_views(torch.zeros(3, 10, width, dtype=torch.uint8), tiny)
    assert 0 < sum(matrix.nbytes for matrix in device_decoding._thread.matrices.values()) <= 50_000


def test_features_that_are_not_finite_are_refused(tiny, files, tmp_path):
    state = load_file(featcache.weights_file(tiny))
    state["fc.bias"][0] = torch.nan
    save_file(state, tmp_path / "w")
    with pytest.raises(InputError, match="not finite"):
        features(make_recipe(weights=tmp_path / "w", like=tiny, precision="fp32"), files[:1])


@pytest.mark.parametrize("device", DEVICES)
def test_statistics_are_the_domains(resnet18, files, device):
    chosen = files[:12]
    statistics = featcache.estimate_statistics(resnet18, [files[0].parent / "gone.png", *chosen], device)
    kernel = load_file(featcache.weights_file(resnet18))["conv1.weight"]
    maps = torch.nn.functional.conv2d(torch.stack([normalized(file, 64) for file in chosen]), kernel, None, 2, 3)
    np.testing.assert_allclose(statistics["bn1.running_mean"], maps.mean((0, 2, 3)), atol=2e-3)
    np.testing.assert_allclose(statistics["bn1.running_var"], maps.var((0, 2, 3)), rtol=1e-2)
    own = features(resnet18, chosen, statistics=statistics)
    int8 = features(dataclasses.replace(resnet18, precision="int8"), chosen, statistics=statistics)
    assert cosines(own, int8).mean() > 0.98 > cosines(own, features(resnet18, chosen)).mean()
    with pytest.raises(InputError, match="8 readable"):
        featcache.estimate_statistics(resnet18, files[:3])


def test_a_second_run_needs_no_torch_and_no_telemetry_can_load(resnet18, files):
    if not featcache.cpu_has("AVX512BF16"):
        pytest.skip("this processor has no bf16")
    recipe = dataclasses.replace(resnet18, precision="bf16")
    expected = features(recipe, files[:1])[0, 0, 0]
    script = f"""
import sys, featcache
encoder = featcache.Encoder(featcache.Recipe.from_record({recipe.to_record()}), "cpu")
print(float(next(encoder.encode([{str(files[0])!r}]))["pooled"][0, 0]))
print([name for name, module in sys.modules.items() if module and name.startswith(("torch", "openvino_telemetry"))])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, env=os.environ)
    assert done.stdout.split() == [str(float(expected)), "[]"]


def test_signals_arrive_after_encoders_are_gone(resnet18):
    recipe = dataclasses.replace(resnet18, precision="int8", base_hash="0")
    script = f"""
import signal, featcache
first, second = (featcache.Encoder(featcache.Recipe.from_record({recipe.to_record()}), "cpu") for _ in range(2))
del first, second
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "interrupted\n"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("interpolation", featcache.INTERPOLATIONS)
def test_device_decoding_gives_pillows_pixels(tiny, files, tmp_path, device, interpolation):
    recipe = dataclasses.replace(tiny, crop="center", views=4, interpolation=interpolation)
    paths = [tmp_path / f"{name}.jpg" for name in "abcd"]
    Image.open(files[0]).resize((200, 90)).save(paths[0], subsampling=0)
    Image.open(files[0]).resize((20, 50)).convert("L").save(paths[1])
    Image.open(files[0]).convert("CMYK").save(paths[2])
    paths[3].write_bytes(paths[0].read_bytes()[:-300])
    *jpegs, cmyk, truncated = (read_for_device(path, recipe) for path in paths)
    assert isinstance(cmyk, np.ndarray) and "truncated" in truncated
    broken = Jpeg(paths[3], bytearray(b"no picture"), 1)
    reason, *decoded = decode_on_device([broken, *jpegs], recipe, torch.device(device))
    assert reason == truncated
    for path, views in zip(paths, decoded, strict=False):
        assert np.abs(views.cpu().numpy().astype(int) - load_views(path, recipe)).max() <= (1 if device == "cpu" else 4)


@pytest.mark.parametrize("backbone", ["resnet50", "dinov2-small"])
def test_int8_stands_in_for_fp32_on_real_images(real_data, backbone):
    recipe = make_recipe(backbone=backbone, precision="int8")
    for domain in ("office31/amazon", "photo_sketch/sketch"):
        chosen = featcache.list_images(real_data / domain).files[::300]
        exact = features(dataclasses.replace(recipe, precision="fp32"), chosen)
        assert cosines(features(recipe, chosen), exact).mean() > 0.995
