import shutil

import numpy as np
import pytest
import torch

import featcache
import heads
from featcache import InputError


def test_neighbours_are_those_of_a_plain_search_in_the_learned_space(painted, tmp_path):
    source, target = (featcache.open_cache(painted / f"{name}.cache") for name in ("source", "target"))
    run = heads.train(source, target, tmp_path / "run", method="dfr", settings={"epochs": 10, "layer": "pooled"})
    with torch.no_grad():
        points = run.classifier.embed_source(torch.from_numpy(source.features()))
        queries = run.classifier.embed(torch.from_numpy(target.features()))
        cosines = torch.cosine_similarity(queries[:, None], points[None], dim=2).numpy()
    found = heads.nearest_sources(run, target, k=3)
    assert [image.path for image in found] == target.paths
    for row, image in enumerate(found):
        best = np.argsort(-cosines[row])[: 3 * target.readable[row]]
        assert [near.path for near in image.neighbours] == [source.paths[place] for place in best]
        assert [near.similarity for near in image.neighbours] == pytest.approx(cosines[row, best], abs=1e-3)


def test_an_image_is_named_by_its_file_or_as_in_the_predictions(painted):
    file = painted / "target/mug/1-2.png"
    by_file, by_name = heads.nearest_sources(painted / "run", [file, "mug/1-2.png"], k=4)
    assert (by_file.path, by_name.path) == (str(file), "mug/1-2.png")
    assert [near.file for near in by_file.neighbours] == [near.file for near in by_name.neighbours]
    assert all(near.label == "mug" and near.file.is_file() for near in by_file.neighbours)
    with pytest.raises(InputError, match="neither a file nor"):
        heads.nearest_sources(painted / "run", "mug/none.png")


def test_classes_that_known_left_out_are_not_found(painted):
    run = heads.open_run(painted / "run")
    run.record.update(known=2, classes=run.classes[:2])
    (image,) = heads.nearest_sources(run, "mug/1-2.png", k=100)
    assert len(image.neighbours) == 20 and "mug" not in {near.label for near in image.neighbours}


def test_a_source_that_has_gone_can_be_given_again(painted, tmp_path):
    source = shutil.copytree(painted / "source.cache", tmp_path / "source.cache")
    run = heads.train(source, painted / "target.cache", tmp_path / "run", method="probe")
    before = heads.nearest_sources(run, "mug/1-2.png")
    shutil.rmtree(source)
    with pytest.raises(InputError, match="--source"):
        heads.nearest_sources(run, "mug/1-2.png")
    assert heads.nearest_sources(run, "mug/1-2.png", source=painted / "source") == before
