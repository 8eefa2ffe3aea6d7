import dataclasses

import numpy as np
import pytest
import tifffile
from PIL import Image

import featcache
import heads
from featcache import InputError

KINDS = {
    "12 bits": (lambda picture: (picture * (4095 / 255)).round().astype(np.uint16), (0, 4095)),
    "kelvin": (lambda picture: picture / np.float32(8) + 273, (273, 273 + 255 / 8)),
    "8 bits": (lambda picture: picture, None),
}


@pytest.fixture
def tiny(painted):
    return featcache.open_cache(painted / "source.cache").recipe


@pytest.fixture
def domain(tmp_path):
    """`domain(kind)` writes the same pictures, of two classes that differ only in brightness."""

    def domain(kind, levels=(("dark", 40), ("bright", 256))):
        for name, top in levels:
            (tmp_path / kind / name).mkdir(parents=True, exist_ok=True)
            for number, picture in enumerate(np.random.default_rng(top).integers(top, size=(4, 40, 40), dtype="u1")):
                tifffile.imwrite(tmp_path / kind / name / f"{number}.tif", KINDS[kind][0](picture))
        return tmp_path / kind

    return domain


@pytest.mark.parametrize("kind", ["12 bits", "kelvin"])
def test_a_deep_domain_has_the_features_of_its_8_bit_pictures(domain, tiny, kind):
    plain, deep = (featcache.cache_for(domain(each), like=tiny) for each in ("8 bits", kind))
    assert (plain.recipe.pixel_range, deep.recipe.pixel_range) == (None, KINDS[kind][1])
    np.testing.assert_array_equal(deep.features(), plain.features())
    featcache.check_pair(plain, deep)
    assert featcache.cache_for(deep.root, like=tiny).computed == 0
    assert featcache.cache_for(plain.root, like=deep.recipe).fingerprint == plain.fingerprint


def test_the_range_stands_until_new_pictures_outgrow_it(domain, tiny, tmp_path):
    first = featcache.extract(domain("kelvin", [("dark", 40)]), tmp_path / "cache", like=tiny)
    similar = featcache.extract(domain("kelvin", [("dim", 41)]), first.path)
    assert (similar.computed, similar.recipe) == (4, first.recipe)
    grown = featcache.extract(domain("kelvin"), first.path)
    assert (grown.computed, grown.recipe.pixel_range) == (12, KINDS["kelvin"][1])


def test_a_named_range_is_kept_and_handed_on(domain, tiny, tmp_path):
    cache = featcache.extract(domain("kelvin"), tmp_path / "cache", like=tiny, pixel_range="-10,400")
    assert featcache.extract(cache.root, cache.path).recipe.pixel_range == (-10, 400)
    assert featcache.cache_for(domain("12 bits"), like=cache.recipe).recipe.pixel_range == (-10, 400)
    with pytest.raises(InputError, match="--overwrite"):
        featcache.extract(cache.root, cache.path, pixel_range=(0, 300))


def test_two_scales_in_one_domain_are_refused(domain, tiny):
    tifffile.imwrite(domain("12 bits") / "dark/floats.tif", np.random.default_rng(0).random((8, 8), "f4"))
    with pytest.raises(InputError, match=r"floats\.tif holds floats"):
        featcache.cache_for(domain("12 bits"), like=tiny)


def test_the_first_decoders_features_stay_as_they_are_and_do_not_mix(domain, tiny, caplog):
    old = featcache.cache_for(domain("12 bits"), like=dataclasses.replace(tiny, decoder=1))
    assert "nearly flat" in caplog.text and not {"decoder", "pixel_range"} & old.recipe.to_record().keys()
    featcache.check_pair(old, featcache.cache_for(domain("8 bits"), like=tiny))
    with pytest.raises(InputError, match="scaled deep pixel values differently"):
        featcache.check_pair(old, featcache.cache_for(old.root, like=tiny))


def test_a_run_predicts_and_fine_tunes_with_each_domains_range(domain, tiny, tmp_path):
    source, target = (featcache.cache_for(domain(kind), like=tiny) for kind in ("12 bits", "kelvin"))
    heads.train(source, target, tmp_path / "run", method="probe", settings={"c": 1000})
    assert {row["label"] for row in heads.predictions(tmp_path / "run", target.root / "dark")} == {"dark"}
    with pytest.raises(InputError, match="pixel range"):
        heads.predictions(tmp_path / "run", featcache.cache_for(target.root / "dark", like=tiny))

    def losses(kind):
        network = {"backbone": tiny.backbone, "weights": featcache.weights_file(tiny), "size": 32}
        return featcache.finetune(domain(kind), tmp_path / f"{kind}.safetensors", **network, steps=2, batch_size=8)

    deep, plain = losses("kelvin"), losses("8 bits")
    assert deep.notes["losses"][0] == pytest.approx(plain.notes["losses"][0], abs=0.02)


def test_an_image_that_memory_did_not_allow_is_tried_again(domain, tiny, monkeypatch):
    images = domain("8 bits")
    Image.new("RGB", (8, 8)).save(images / "dark/large.png")

    def lacking(self):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("PIL.PngImagePlugin.PngImageFile.load_prepare", lacking)
        assert featcache.cache_for(images, like=tiny).errors == {"dark/large.png": "there was not enough memory"}
    again = featcache.cache_for(images, like=tiny)
    assert (again.computed, again.errors) == (1, {})
