import statistics

import pytest

from featcache import InputError, class_key, class_order
from heads import load_manifest, manifest_names
from heads.benchmarking.data import Copy

SIZES = {  # classes, tasks, known classes
    "adaptiope": (123, 6, 63),
    "field-blood": (5, 2, None),
    "field-remote": (13, 2, None),
    "field-signs": (66, 2, None),
    "field-steel": (11, 2, None),
    "field-waste": (10, 2, None),
    "mini-domainnet": (200, 6, 70),
    "npu-rsda": (17, 6, 10),
    "office-caltech": (10, 12, None),
    "office-home": (65, 12, 40),
    "office31": (31, 6, 20),
    "pacs": (7, 12, None),
    "visda2017": (12, 1, None),
}


@pytest.mark.parametrize("name", manifest_names())
def test_manifests_agree_with_themselves(name):
    manifest = load_manifest(name)
    names = manifest.classes or [name for domain in manifest.domains.values() for name in domain.classes]
    classes = manifest.class_count or len(set(map(class_key, names)))
    assert (classes, len(manifest.tasks), manifest.known) == SIZES[name]
    assert manifest.classes == class_order(manifest.classes)
    for row in manifest.published:
        assert row.known in (None, manifest.known) and row.shots in (None, *manifest.shots)
        for metric, values in row.per_task.items():
            mean = statistics.fmean(values)
            assert mean == pytest.approx(row.mean[metric], abs=0.11) or f"averages {mean:.1f}" in row.note


def test_other_spellings():
    home = load_manifest("OfficeHome")
    assert home.task("Real World:art") == home.task("Rw:Ar") == home.task("real:Art") == ("real_world", "art")
    with pytest.raises(InputError, match="two of art, clipart"):
        home.task("art:art")
    with pytest.raises(InputError, match="one of adaptiope"):
        load_manifest("office32")


@pytest.mark.parametrize("text", ["title =", "[domains.a]", "colour = 1\n[domains.a]\n[domains.b]", "domains = 3"])
def test_a_faulty_manifest_is_named(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=r"mine\.toml is not a valid manifest"):
        load_manifest(tmp_path / "mine.toml")


@pytest.mark.parametrize("name", ["office31", "office-caltech", *(name for name in SIZES if name.startswith("field"))])
def test_the_real_images_match(real_data, name):
    manifest = load_manifest(name)
    assert Copy(manifest, real_data, manifest.domains).notes == []
