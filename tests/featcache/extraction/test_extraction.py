import dataclasses
import json
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest

import featcache
from featcache import InputError, open_cache
from featcache.extraction import inventory

NAMES = [f"{name}/{number}.jpg" for name in ("mug", "pen") for number in range(5)]


@pytest.fixture
def images(tree):
    return tree(*NAMES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cache"


def assert_mirrors(cache, stand_in):
    """Every row holds the features of the file that is now at its path."""
    assert cache.paths == featcache.list_images(cache.root).paths
    for layer in ("pooled", "logits"):
        expected = [stand_in.features_of((cache.root / path).read_bytes())[layer][0] for path in cache.paths]
        np.testing.assert_array_equal(cache.features(layer), expected * cache.readable[:, None])


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.*") if path.stat().st_size}


def test_rows_are_in_path_order_with_their_labels_and_hashes(stand_in, images, out):
    cache = stand_in.extract(images, out)
    assert_mirrors(cache, stand_in)
    assert (cache.labels, cache.layers) == (["mug"] * 5 + ["pen"] * 5, {"pooled": 8, "logits": 3})
    assert cache.hashes.tolist() == [featcache.content_hash((images / name).read_bytes()) for name in NAMES]
    assert cache.recipe == stand_in.RECIPE


def test_plain_h5py_reads_it(stand_in, images, out):
    cache = stand_in.extract(images, out)
    with h5py.File(out / "index.h5") as index:
        assert bytes(index["names"][:]).decode().split("\0") == NAMES
        assert json.loads(index.attrs["record"])["version"] == 1
        name, row = bytes(index["shards"][index["shard"][7]]).hex(), index["row"][7]
    with h5py.File(out / "shards" / f"{name}.h5") as shard:
        np.testing.assert_array_equal(shard["features/pooled"][row, 0], cache.features()[7])


def test_an_unchanged_folder_is_neither_read_nor_written(stand_in, images, out, monkeypatch):
    monkeypatch.setattr(inventory, "_CLOCK_TICK_NS", -1)
    (images / "mug/0.jpg").write_text("bad")
    stand_in.extract(images, out)
    before = contents(out)
    monkeypatch.setattr(inventory, "file_hash", None)
    assert featcache.extract(images, out).computed == 0
    assert contents(out) == before


def test_only_new_content_is_computed(stand_in, images, out):
    first = stand_in.extract(images, out)
    (images / "mug/0.jpg").unlink()
    (images / "mug/1.jpg").rename(images / "pen/moved.jpg")
    shutil.copy(images / "mug/2.jpg", images / "mug/copy.jpg")
    (images / "mug/3.jpg").write_text("edited")
    (images / "pen/new.jpg").write_text("new")
    cache = stand_in.extract(images, out)
    assert cache.computed == 2
    assert_mirrors(cache, stand_in)
    assert first.fingerprint != cache.fingerprint == stand_in.extract(images, out.with_name("fresh")).fingerprint


def test_an_edit_that_keeps_size_and_date_is_seen(stand_in, images, out):
    stand_in.extract(images, out)
    status = (images / NAMES[0]).stat()
    (images / NAMES[0]).write_bytes(b"x" * status.st_size)
    os.utime(images / NAMES[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_mirrors(stand_in.extract(images, out), stand_in)


def test_an_image_edited_during_extraction_is_not_stored_under_its_old_hash(stand_in, images, out, monkeypatch):
    encode = stand_in.StandIn.encode

    def editing(files):
        for file in files:
            file.write_text("edited") if file == images / NAMES[0] else None
            yield file

    with monkeypatch.context() as patch:
        patch.setattr(stand_in.StandIn, "encode", lambda self, files: encode(self, editing(files)))
        assert list(stand_in.extract(images, out).errors) == [NAMES[0]]
    (images / NAMES[0]).write_text("root/" + NAMES[0])
    cache = stand_in.extract(images, out)
    assert not cache.errors
    assert_mirrors(cache, stand_in)


def test_deleted_images_give_their_space_back(stand_in, images, out):
    stand_in.extract(images, out)
    for name in NAMES[2:]:
        (images / name).unlink()
    cache = stand_in.extract(images, out)
    assert_mirrors(cache, stand_in)
    (file,) = (out / "shards").iterdir()
    with h5py.File(file) as shard:
        assert (len(shard["hashes"]), cache.computed) == (2, 0)


def test_unreadable_images_are_named_rows(stand_in, images, out, caplog):
    (images / "mug/1.jpg").write_text("bad")
    (images / "mug/link.jpg").symlink_to("nowhere")
    cache = stand_in.extract(images, out)
    assert cache.errors == {"mug/1.jpg": "not a picture", "mug/link.jpg": "cannot be opened: No such file or directory"}
    assert np.flatnonzero(~cache.readable).tolist() == [1, 5] and not cache.features()[[1, 5]].any()
    assert "mug/1.jpg (not a picture)" in caplog.text
    (images / "mug/1.jpg").write_text("mended")
    assert list(stand_in.extract(images, out).errors) == ["mug/link.jpg"]


@pytest.mark.parametrize("loss", ["emptied", "unmounted", "unreadable", "link unmounted"])
def test_lost_images_do_not_empty_the_cache(stand_in, images, out, loss):
    drive = (images / "pen").rename(images.with_name("drive"))
    (images / "pen").symlink_to(drive)
    before = stand_in.extract(images, out).features()
    shutil.rmtree(drive if loss == "link unmounted" else images)
    if loss in ("emptied", "unreadable"):
        images.mkdir()
    if loss == "unreadable":
        (images / "1.jpg").write_text("bad")
    with pytest.raises(InputError, match="mounted"):
        stand_in.extract(images, out)
    np.testing.assert_array_equal(open_cache(out).features(), before)


def test_moved_images_update_the_cache_but_others_need_overwrite(stand_in, images, out, tree):
    stand_in.extract(images, out)
    moved = images.rename(images.with_name("moved"))
    assert (stand_in.extract(moved, out).computed, open_cache(out).root) == (0, moved)
    before = contents(out)
    for other in (tree(*NAMES, root="other"), moved / "mug"):
        with pytest.raises(InputError, match="--overwrite"):
            stand_in.extract(other, out)
    assert contents(out) == before
    assert len(stand_in.extract(moved / "mug", out, overwrite=True)) == 5


def test_settings_are_inherited_and_others_need_overwrite(stand_in, images, out):
    stand_in.extract(images, out, views=2, labels="none")
    cache = featcache.extract(images, out)
    assert (cache.views, cache.classes, cache.computed) == (2, [], 0)
    with pytest.raises(InputError, match="views 2, not 3"):
        featcache.extract(images, out, views=3)
    (out / "notes.txt").write_text("mine")
    assert stand_in.extract(images, out, views=3, overwrite=True).features(views=True).shape == (10, 3, 8)
    assert (out / "notes.txt").read_text() == "mine" and len(list((out / "shards").iterdir())) == 1


def test_refused_settings_are_not_inherited(stand_in, images, out, monkeypatch):
    def refuse(*_):
        raise InputError("no batch norm")

    monkeypatch.setattr("featcache.backbones.batch_norm.estimate_statistics", refuse)
    for overwrite in (False, True):
        with pytest.raises(InputError, match="no batch norm"):
            stand_in.extract(images, out, own_statistics=True, overwrite=overwrite)
        assert not featcache.extract(images, out, like=None if overwrite else stand_in.RECIPE).recipe.own_statistics


@pytest.mark.parametrize("name", ["notes.txt", "index.h5", "featcache.json"])
def test_a_folder_of_other_things_is_left_alone(stand_in, images, tree, name):
    out = tree(name, root="mine")
    for place in (out, out / name):
        with pytest.raises(InputError, match="--out"):
            stand_in.extract(images, place, overwrite=True)
    assert [file.read_text() for file in out.iterdir()] == [f"mine/{name}"]


@pytest.mark.parametrize("writer", ["store", "sealed"])
def test_a_newer_format_is_refused(stand_in, images, out, monkeypatch, writer):
    with monkeypatch.context() as patch:
        patch.setattr("featcache.caches.sealed.FORMAT_VERSION", 2)
        patch.setattr(f"featcache.caches.{writer}.FORMAT_VERSION", 2)
        stand_in.extract(images, out)
    with pytest.raises(InputError, match="Upgrade featcache"):
        stand_in.extract(images, out, overwrite=True)


def test_odd_file_names(stand_in, tree, out):
    names = sorted(["=1+1/<b>.jpg", "a/new\nline.jpg", "a/\udce9.jpg", "é/ x.jpg"])
    assert stand_in.extract(tree(*names), out).paths == names


def test_own_statistics_stand_until_the_domain_changes(stand_in, images, out, monkeypatch):
    monkeypatch.setattr(
        "featcache.backbones.batch_norm.estimate_statistics", lambda _, files, __: {"shift": np.array([len(files)])}
    )
    cache = stand_in.extract(images, out, own_statistics=True)
    assert cache.statistics == {"shift": 10} and cache.features().min() >= 10
    (images / "mug/new.jpg").write_text("new")
    assert featcache.extract(images, out).computed == 1
    for name in NAMES:
        (images / name).write_text("other " + name)
    cache = featcache.extract(images, out)
    assert (cache.computed, cache.statistics) == (11, {"shift": 11})
    given = stand_in.extract(images, out.with_name("b"), own_statistics=True, statistics={"shift": np.array([50])})
    np.testing.assert_allclose(given.features(), cache.features() + 39, rtol=1e-6)


def test_cache_for_finds_its_work_and_shares_it_with_lists(stand_in, images):
    cache = featcache.cache_for(images, like=stand_in.RECIPE)
    again = featcache.cache_for(images, like=stand_in.RECIPE)
    assert (cache.computed, again.computed, again.path) == (10, 0, cache.path)
    assert featcache.cache_for(images, like=stand_in.RECIPE, views=2).computed == 10
    (images / "list.txt").write_text("pen/1.jpg 0\nmug/2.jpg 1")
    for part in (images / "list.txt", cache.listing().subset([2, 6])):
        listed = featcache.cache_for(part, like=stand_in.RECIPE)
        assert (listed.computed, listed.fingerprint) == (0, cache.subset([2, 6]).fingerprint)
        np.testing.assert_array_equal(listed.features(), cache.features()[[2, 6]])
    assert featcache.cache_for(cache.path).fingerprint == cache.fingerprint and not cache.verify()


def test_every_way_of_reading_agrees(stand_in, tree, out):
    root = tree(*(f"{number % 3}/{number}.jpg" for number in range(300)))
    (root / "0/0.jpg").write_text("bad")
    cache = pickle.loads(pickle.dumps(stand_in.extract(root, out, views=3)))
    views = cache.features(views=True)
    expected = [stand_in.features_of((root / path).read_bytes(), 3)["pooled"] for path in cache.paths[1:]]
    np.testing.assert_array_equal(views[1:], expected)
    np.testing.assert_array_equal(cache.features(), views.mean(axis=1))
    for size in (None, 7, 100, 1000):
        batches = list(open_cache(out).batches(size=size, views=True))
        np.testing.assert_array_equal(np.concatenate(batches), views)
        assert size is None or {len(batch) for batch in batches[:-1]} <= {size}
    overlapping = np.r_[120:150, 100:130, 5, 5, 299, 0]
    for rows in ([], overlapping, np.random.default_rng(0).permutation(300), np.arange(300) % 17 > 0):
        for reader in (cache, open_cache(out)):  # With its shards checked, and not yet.
            np.testing.assert_array_equal(reader.rows(rows, views=True), views[rows])
    dataset = cache.dataset()
    assert (len(dataset), dataset[298][1]) == (299, 2)
    np.testing.assert_array_equal(dataset[298][0], views[299].mean(axis=0))
    with pytest.raises(InputError, match="pooled, logits"):
        cache.features("conv1")


def test_pairs_must_match(stand_in, images, out):
    cache = stand_in.extract(images, out)
    featcache.check_pair(cache, stand_in.extract(images, out.with_name("views"), views=2))
    other = featcache.extract(images, out.with_name("b"), like=dataclasses.replace(cache.recipe, weights_hash="1"))
    with pytest.raises(InputError, match="weights differ"):
        featcache.check_pair(cache, other)
    np.savez(out.with_name("f.npz"), features=np.ones((2, 5)))
    with pytest.raises(InputError, match="8 wide"):
        featcache.check_pair(cache, featcache.import_features(out.with_name("f.npz"), out.with_name("c")))


def test_a_cache_of_format_1_still_opens_and_resumes(stand_in, tree, out):
    """Never regenerate format-1/: it stands for the caches that users have."""
    cache = open_cache(shutil.copytree(stand_in.script.with_name("format-1"), out))
    assert (cache.paths, cache.labels) == (["mug/1.jpg", "mug/2.jpg", "pen/3.jpg"], ["mug", "mug", "pen"])
    np.testing.assert_array_equal(cache.features("logits", True)[2], stand_in.features_of(b"three", 2)["logits"])
    images = tree(*cache.paths)
    for path, text in zip(cache.paths, ("one", "bad", "three"), strict=True):
        (images / path).write_text(text)
    again = featcache.extract(images, out)
    assert (again.computed, again.fingerprint) == (0, cache.fingerprint)
