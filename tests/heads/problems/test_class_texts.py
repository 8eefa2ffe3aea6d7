import numpy as np
import pytest

import featcache
import heads
from featcache import InputError
from heads.problems.class_texts import class_texts, read_names


@pytest.mark.parametrize("saved", ["mug\npen, red\n", "\ufeffmug\r\n\r\npen, red", "0 mug\n1 pen, red\n"])
def test_names_come_from_a_file_a_list_or_commas(tmp_path, saved):
    (file := tmp_path / "names.txt").write_text(saved, newline="")
    assert read_names(file) == read_names(str(file)) == read_names('"pen, red", mug,') == ["mug", "pen, red"]


@pytest.mark.parametrize(
    ("names", "message"), [("mug", "two or more"), ("mug,", "two or more"), ("a b,A_B", "one class")]
)
def test_too_few_or_repeated_names_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        read_names(names)


@pytest.mark.parametrize(
    "saved",
    [
        'class,text\nA3,"a red, round sign"\n',
        "A3,a red, round sign\nBackPack,\n",
        "\ufeffNote;Text;Class\r\nx;a red, round sign;a3\r\n",
    ],
)
def test_descriptions_replace_captions(tmp_path, saved):
    (file := tmp_path / "texts.csv").write_text(saved, newline="")
    assert class_texts(["A3", "BackPack"], file) == {"A3": "a red, round sign", "BackPack": "a photo of a back pack"}


def test_a_description_of_no_class_is_refused():
    with pytest.raises(InputError, match="Did you mean mug"):
        class_texts(["mug", "pen"], {"mugg": "a cup"})


@pytest.mark.parametrize("options", [{"names": "mug,pen"}, {"describe": {"mug": "a cup"}}])
def test_without_a_text_tower_they_are_refused(pair, tmp_path, options):
    with pytest.raises(InputError, match="--backbone siglip"):
        heads.train(None if "names" in options else pair[0], pair[1], tmp_path / "run", **options)


def test_siglip_labels_real_images_from_names_alone_and_predicts_without_them(real_data, tmp_path, monkeypatch):
    listing = featcache.list_images(real_data / "office31/dslr")
    names = ["back_pack", "bike", "mug"]
    rows = [row for name in names for row in np.flatnonzero(np.array(listing.labels) == name)[:3]]
    target = featcache.extract(listing.subset(rows), tmp_path / "target", backbone="siglip")
    run = heads.train(None, target, tmp_path / "run", names=names, open_set=False)
    assert run.metrics["accuracy"] == 100 and run.record["names"]["back_pack"] == "a photo of a back pack"
    with pytest.raises(InputError, match="dfr needs source images"):
        heads.train(None, target, tmp_path / "dfr", names=names, method="dfr")

    monkeypatch.setattr("featcache.backbones.text._text_tower", None)
    assert heads.train(target, target, tmp_path / "kept").record["notes"]["weight_of_names"] == 1
    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "another machine"))
    assert [row["label"] for row in heads.predictions(run, target)] == target.labels
    assert heads.train(target, target, tmp_path / "plain", use_names=False).record["names"] is None
