import dataclasses
import math

import numpy as np
import pytest
import torch
from PIL import Image

import featcache
import heads
from featcache.backbones.openvino_runner import OpenVinoRunner
from heads.methods.rot import KNOWN, ROT, UNDECIDED, UNKNOWN, normality, separate


def test_normality_on_cases_worked_out_on_paper():
    probabilities = torch.zeros(3, 4, 2, 4)
    probabilities[0, :, 1] = torch.eye(4)  # every turn right, in one class
    probabilities[1, :, 0, 2] = 1  # sure, but always of the same turn
    probabilities[2] = 1 / 8
    right, entropy = normality(probabilities)
    assert right.tolist() == [1, 0.25, 0.125]
    assert entropy.tolist() == pytest.approx([0, 0, math.log(8)])


def test_as_many_of_the_lowest_are_unknown_as_are_known():
    right, entropy = torch.tensor([0.9, 0.1, 0.2, 0.0, 0.3]), torch.tensor([2.0, 0.0, 2.0, 2.0, 2.0])
    assert separate(right, entropy).tolist() == [KNOWN, KNOWN, UNKNOWN, UNKNOWN, UNDECIDED]


def test_it_separates_once_and_then_rejects_new_classes(task_of, suited):
    task, truth = task_of((20,) * 4, (20,) * 7, open_set=True, width=48)
    classifier = ROT(steps=200).fit(suited("rot", task))
    labels = heads.answer(classifier(task.target), 4).labels
    assert (labels == truth)[truth < 4].float().mean() > 0.8
    assert (labels == heads.REJECTED)[truth >= 4].float().mean() > 0.7
    history = classifier.notes["history"]
    assert [entry["known"] for entry in history] == [0] * 5 + [history[-1]["known"]] * 5
    for term, stage in ("source_rotation", 0), ("centre", 0), ("target_rotation", 1), ("entropy", 1), ("unknown", 1):
        assert [entry["losses"][term] > 0 for entry in history] == [stage == 0] * 5 + [stage == 1] * 5
    assert history[-1]["losses"]["target_rotation"] < 0.3 * 3 * math.log(4)


def test_the_rotated_layer_holds_the_features_of_turned_pictures(painted, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    pixels[:12, :20] = 255
    files = [tmp_path / f"{turn}.png" for turn in range(4)]
    for turn, file in enumerate(files):
        Image.fromarray(pixels).rotate(90 * turn).save(file)
    plain = dataclasses.replace(featcache.open_cache(painted / "source.cache").recipe, views=2)
    assert "rotations" not in plain.to_record()  # so that stored caches keep their keys
    upright, *turned = featcache.Encoder(plain, "cpu").encode(files)
    encoder = featcache.Encoder(dataclasses.replace(plain, rotations=True), "cpu")
    (by_torch,) = encoder.encode(files[:1])
    encoder._runner = OpenVinoRunner(encoder.recipe, {}, 1)
    for found in by_torch, *encoder.encode(files[:1]):
        np.testing.assert_allclose(found["pooled"], upright["pooled"], atol=1e-4)
        np.testing.assert_allclose(found["rotated"][0], np.hstack([each["pooled"][0] for each in turned]), atol=1e-4)
    assert not np.allclose(turned[0]["pooled"][0], turned[2]["pooled"][0], atol=1e-3)


def test_it_extracts_rotations_from_images_and_predicts_without_them(painted, tmp_path):
    caches = [painted / f"{name}.cache" for name in ("source", "target")]
    options = {"method": "rot", "settings": {"steps": 20}}
    with pytest.raises(featcache.InputError, match=r"source\.cache has none.*--rotations"):
        heads.train(*caches, tmp_path / "run", **options)
    extraction = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32, "precision": "fp32"}
    run = heads.train(painted / "source", painted / "target", tmp_path / "run", extraction=extraction, **options)
    assert run.recipe.rotations
    of_images, of_cache = (list(heads.predictions(run, images)) for images in (painted / "target", caches[1]))
    assert of_images == of_cache and len(of_images) == 31
