import collections
import shutil

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import featcache
from featcache import InputError, Schedule
from featcache.backbones.network import load_backbone
from featcache.finetuning import classifying, trainer
from featcache.finetuning.objective import Example
from featcache.finetuning.stages import CutBackbone
from featcache.images.decoding import load_views

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def tune(painted, tmp_path):
    def tune(images=painted / "source", out="tuned", **options):
        start = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32}
        return featcache.finetune(images, tmp_path / out, **start | {"steps": 4, "batch_size": 8} | options)

    return tune


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("stages", "changing"), [(1, "layer4 fc"), (5, "conv1 bn1 layer1 layer2 layer3 layer4 fc")])
def test_only_the_chosen_stages_learn(tune, painted, stages, changing, device):
    path, notes = tune(stages=stages, steps=20, lr=1e-3, held_back=0.2, device=device)
    before, after = load_file(painted / "tiny.safetensors"), load_file(path)
    assert {name.split(".")[0] for name in before if not before[name].equal(after[name])} == set(changing.split())
    assert notes["images"] == {"labelled": 24, "pseudo_labelled": 0, "held_back": 6}
    assert notes["accuracy"] == 100


def test_the_weights_name_their_backbone_and_all_that_they_ever_saw(tune, painted, tmp_path, caplog):
    first = tune().path
    second = tune(painted / "target", "again", weights=first, backbone=None, size=None).path
    assert "broken.png" in caplog.text
    recipe = featcache.make_recipe(weights=second)
    files = [file for file in painted.glob("*/*/*.png") if file.name != "broken.png"]
    assert (recipe.backbone, recipe.size) == ("test_resnet.r160_in1k", 32)
    assert set(recipe.seen) == {featcache.file_hash(file).hex() for file in files}
    with pytest.raises(InputError, match="holds test_resnet"):
        featcache.make_recipe(weights=second, backbone="resnet50")


def test_an_interrupted_run_resumes_to_the_same_bytes(tune, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    steps = []

    def interrupt(what, done, total):
        if (what, done) == ("Fine-tuning", 2):
            raise KeyboardInterrupt

    undisturbed = tune(out="undisturbed").path
    with pytest.raises(KeyboardInterrupt):
        tune(progress=interrupt)
    resumed = tune(progress=lambda what, done, total: steps.append(done) if what == "Fine-tuning" else None).path
    assert steps == [0, 3, 4]
    assert resumed.read_bytes() == undisturbed.read_bytes()


def test_out_is_found_done_or_left_alone(tune, tmp_path):
    written = tune().path.stat().st_mtime_ns
    assert tune().path.stat().st_mtime_ns == written
    with pytest.raises(InputError, match="--overwrite"):
        tune(seed=1)
    assert tune(seed=1, overwrite=True).notes["schedule"]["seed"] == 1
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="left untouched"):
        tune(out="notes.txt", overwrite=True)


@pytest.mark.parametrize("options", [{"stages": 0}, {"lr": float("nan")}, {"known": 9}, {"shots": "none"}])
def test_bad_settings(tune, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        tune(**options)


def test_one_class_is_refused(tune, painted, tmp_path):
    with pytest.raises(InputError, match="two or more"):
        tune(shutil.copytree(painted / "source/mug", tmp_path / "flat"))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
def test_the_two_parts_make_the_whole(name, painted, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), tmp_path / "w")
    recipe = featcache.make_recipe(backbone=name, weights=tmp_path / "w", size=128, precision="fp32")
    files = [shutil.copy(file, tmp_path) for file in sorted(painted.glob("source/mug/*"))[:2]]
    examples = [Example(featcache.file_hash(file), 0, False, tmp_path / file) for file in files]
    pixels = torch.from_numpy(np.concatenate([load_views(file, recipe) for file in files]))
    network = CutBackbone(load_backbone(recipe), recipe, Schedule(stages=2), torch.device("cpu"), tmp_path / "kept")
    frozen = network.frozen_output(examples, [0, 0])
    torch.testing.assert_close(network.run_trained(frozen), load_backbone(recipe)(pixels)[-1], atol=1e-4, rtol=1e-4)
    assert network.augment(frozen, np.random.default_rng(0)).numel() < 0.6 * frozen.numel()
    for example in examples:
        example.file.unlink()
    assert network.frozen_output(examples, [0, 0]).equal(frozen)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 3))
def test_classes_and_kinds_of_label_count_alike(sizes, guessed):
    examples = [Example(b"", label, False, None) for label, size in enumerate(sizes) for _ in range(size)]
    examples += [Example(b"", 0, True, None)] * guessed
    order = classifying.draw_order(examples, 20 * len(sizes), np.random.default_rng(0), 0.5)
    counts = collections.Counter(examples[place][1:3] for place in order)
    assert counts == {**{(label, False): 10 for label in range(len(sizes))}, (0, True): 10 * len(sizes)}
    assert len(set(order)) == len(examples)
