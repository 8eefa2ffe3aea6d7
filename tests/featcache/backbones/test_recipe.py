import dataclasses
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import featcache
from featcache import InputError, Recipe, make_recipe
from featcache.backbones.recipe import INT8_MEASURED

RESNET = Recipe("resnet50", INT8_MEASURED["resnet50"], precision="int8")


class Unpickled:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return self.marker.touch, ()


def test_record_survives_json():
    recipe = dataclasses.replace(RESNET, seen=("ab", "cd"), views=3)
    assert Recipe.from_record(json.loads(json.dumps(recipe.to_record()))) == recipe


@pytest.mark.parametrize("change", [{"views": 4}, {"own_statistics": True}, {"precision": "fp32"}])
def test_what_may_differ(change):
    assert RESNET.mismatch(dataclasses.replace(RESNET, **change)) is None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"size": 256}, "size"),
        ({"crop": "center"}, "crop"),
        ({"interpolation": "bicubic"}, "interpolation"),
        ({"weights_hash": "0"}, "weights"),
        ({"backbone": "resnet101"}, "backbone"),
    ],
)
def test_what_may_not(change, named):
    assert named in RESNET.mismatch(dataclasses.replace(RESNET, **change))


def test_int8_pairs_with_floats_only_where_it_was_measured():
    other = Recipe("resnet101", "0", precision="int8")
    assert "precision" in other.mismatch(dataclasses.replace(other, precision="bf16"))


@pytest.mark.parametrize(
    "change",
    [
        {"size": 0},
        {"views": 0},
        {"crop": "middle"},
        {"precision": "int4"},
        {"backbone": "local-dir:/x"},
        {"weights_hash": "../x"},
        {"backbone": "convnext_tiny"},
    ],
)
def test_bad_settings(change):
    with pytest.raises(InputError):
        dataclasses.replace(RESNET, **change)


def test_options_left_out_are_inherited():
    like = dataclasses.replace(RESNET, size=96, views=2, seen=("ab",))
    assert make_recipe(like=like) == like
    assert make_recipe(like=like, backbone="timm/resnet50.tv_in1k", views=1) == dataclasses.replace(like, views=1)


def test_a_released_dinov2_recipe_keeps_its_name_its_resizing_and_its_key():
    record = {"backbone": "vit_small_patch14_dinov2.lvd142m", "weights_hash": "04d2", "size": 224, "crop": "none"}
    record |= {"precision": "bf16", "views": 1, "own_statistics": False, "published": True, "base_hash": "", "seen": []}
    released = Recipe.from_record(record)
    for name in (None, "dinov2-small", record["backbone"]):
        assert make_recipe(backbone=name, like=released).to_record() == record
    current = dataclasses.replace(released, backbone="dinov2-small", interpolation="bicubic")
    assert "interpolation" in released.mismatch(current)
    assert released.mismatch(dataclasses.replace(current, interpolation="bilinear")) is None


def test_a_backbone_brings_its_own_size_and_interpolation(painted):
    recipe = make_recipe(backbone="inception_v3.tv_in1k", weights=painted / "tiny.safetensors")
    assert (recipe.size, recipe.interpolation) == (299, "bicubic")


def test_a_misspelt_backbone_gets_a_hint():
    with pytest.raises(InputError, match="Try resnet50"):
        make_recipe(backbone="resnett50")


def test_unmeasured_weights_do_not_default_to_int8(painted):
    assert make_recipe(weights=painted / "tiny.safetensors", like=RESNET, device="cpu").precision != "int8"


@pytest.mark.parametrize(
    ("measured", "is_int8"), [({}, False), ({"int8_cosine": 0.98}, False), ({"int8_cosine": 0.998}, True)]
)
def test_fine_tuned_weights_default_to_int8_only_as_measured(tmp_path, monkeypatch, measured, is_int8):
    monkeypatch.setattr("featcache.backbones.recipe.cpu_has", lambda feature: True)
    notes = {"backbone": "resnet50", "size": 224, "base_hash": RESNET.weights_hash, **measured}
    save_file({}, tmp_path / "w", {"featcache": json.dumps(notes)})
    assert (make_recipe(weights=tmp_path / "w", device="cpu").precision == "int8") == is_int8


def test_weights_outlive_the_users_file_and_travel_with_a_run(painted, tmp_path, monkeypatch):
    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "here"))
    recipe = make_recipe(backbone="test_resnet", weights=shutil.copy(painted / "tiny.safetensors", tmp_path / "w"))
    (tmp_path / "w").unlink()
    featcache.store_weights(recipe, tmp_path / "run")

    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "there"))
    with pytest.raises(InputError, match="--weights"):
        featcache.weights_file(recipe)
    with pytest.raises(InputError, match="missing or changed"):
        featcache.restore_weights(dataclasses.replace(recipe, weights_hash="0"), tmp_path / "run")
    featcache.restore_weights(recipe, tmp_path / "run")
    assert featcache.weights_file(recipe).read_bytes() == (painted / "tiny.safetensors").read_bytes()

    featcache.weights_file(recipe).write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        featcache.weights_file(recipe)


def test_a_training_checkpoint_is_unwrapped(painted, tmp_path):
    state = load_file(painted / "tiny.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{name}": state[name] for name in state}}, tmp_path / "w.pth")
    kept = load_file(featcache.weights_file(make_recipe(backbone="test_resnet", weights=tmp_path / "w.pth")))
    torch.testing.assert_close(kept, state)


def test_a_pickle_is_not_run(tmp_path):
    torch.save({"conv1.weight": Unpickled(tmp_path / "marker")}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="plain tensors"):
        make_recipe(weights=tmp_path / "w.pth")
    assert not (tmp_path / "marker").exists()


def test_half_a_weights_file(painted, tmp_path):
    (tmp_path / "w").write_bytes((painted / "tiny.safetensors").read_bytes()[:50_000])
    with pytest.raises(InputError, match="not a whole"):
        make_recipe(weights=tmp_path / "w")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cuda:x", "cpu:", ""])
def test_bad_devices(name):
    with pytest.raises(InputError, match="one of: cpu"):
        featcache.choose_device(name)
