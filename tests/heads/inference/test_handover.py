import json
import shutil
import zipfile
from xml.etree import ElementTree

import pytest

import featcache
import heads
from featcache import NO_CLASS, InputError
from heads.problems.classes import labels_by_row


@pytest.fixture(scope="module")
def rejecting(painted, tmp_path_factory):
    """A run that rejects a fifth of the target, and its label for each of the target's rows."""
    caches = painted / "source.cache", painted / "target.cache"
    run = heads.train(*caches, tmp_path_factory.mktemp("run"), method="probe", settings={"c": 1000}, reject_rate=0.2)
    rows = heads.predictions(run, caches[1])
    return run, [NO_CLASS if row["status"] == "rejected" else row["label"] or "" for row in rows]


@pytest.fixture
def read_back(painted, rejecting):
    return lambda file: labels_by_row(file, featcache.open_cache(painted / "target.cache"), rejecting[0].classes)


def test_class_folders_link_to_the_originals_and_come_back_corrected(painted, rejecting, read_back, tmp_path):
    (run, labels), out = rejecting, tmp_path / "sorted"
    done = heads.hand_over(run, out)
    assert (done.labels[NO_CLASS], sum(done.labels.values()), done.left_out) == (6, 30, 1)
    assert {folder.name for folder in out.glob("[!.]*")} == {"%3Cb%3Epen", "=1+1", "mug", NO_CLASS}
    assert len(list(out.glob("(none)/group-1/*.png"))) == 6 and read_back(out) == labels
    assert heads.hand_over(run, out) == done
    link = next(out.glob("mug/*"))
    original = link.name.replace("_", "/")
    assert link.samefile(painted / "target" / original)
    (out / "lamp").mkdir()
    link.rename(out / "lamp/renamed.png")
    corrected = dict(zip(featcache.open_cache(painted / "target.cache").paths, read_back(out), strict=True))
    assert corrected[original] == "lamp"
    with pytest.raises(InputError, match=r"corrected by hand \(lamp/renamed\.png\)"):
        heads.hand_over(run, out, overwrite=True)


def test_only_its_own_untouched_output_is_replaced_and_only_when_asked(painted, rejecting, tmp_path):
    for format, out in (("folders", tmp_path / "sorted"), ("cvat", tmp_path / "tags.xml")):
        heads.hand_over(rejecting[0], out, format=format)
        with pytest.raises(InputError, match="--overwrite"):
            heads.hand_over(painted / "run", out, format=format)
        heads.hand_over(painted / "run", out, format=format, copy=format == "folders", overwrite=True)
    files = list(tmp_path.glob("sorted/*/*"))
    assert len(files) == 30 and all(file.is_file() and file.stat().st_nlink == 1 for file in files)
    out.write_text(out.read_text().replace('label="mug"', 'label="cup"', 1))
    with pytest.raises(InputError, match="left untouched"):
        heads.hand_over(painted / "run", out, format="cvat", overwrite=True)
    with pytest.raises(InputError, match="found twice"):
        heads.hand_over(painted / "run", painted / "target/sorted")


def test_an_answer_never_passes_to_another_image_at_its_path(painted, tmp_path, caplog):
    moved = shutil.copytree(painted / "target", tmp_path / "moved")
    shutil.copy(painted / "source/mug/0-0.png", moved / "mug/1-0.png")
    assert heads.hand_over(painted / "run", tmp_path / "sorted", root=moved).labels["mug"] == 9
    assert "changed: mug/1-0.png" in caplog.text
    with pytest.raises(InputError, match="--root"):
        heads.hand_over(painted / "run", tmp_path / "other", root=painted / "source")


def test_a_file_of_predictions_knows_its_images_until_it_is_edited(painted, tmp_path):
    file = heads.predict(painted / "run", painted / "target", tmp_path / "p.csv").path
    assert heads.hand_over(file, tmp_path / "first").labels["mug"] == 10
    file.write_text(file.read_text().replace(",mug,", ",cup,", 1))
    with pytest.raises(InputError, match="--root"):
        heads.hand_over(file, tmp_path / "second")
    assert heads.hand_over(file, tmp_path / "second", root=painted / "target").labels["cup"] == 1


def test_label_studios_predictions_are_no_labels_until_a_person_submits_them(rejecting, read_back, tmp_path):
    done = heads.hand_over(rejecting[0], tmp_path / "tasks.json", format="label-studio")
    view = ElementTree.fromstring(done.setup[done.setup.index("<View>") :])
    assert [choice.get("value") for choice in view.iter("Choice")] == [*rejecting[0].classes, NO_CLASS]
    with pytest.raises(InputError, match="holds no labels"):
        read_back(done.path)
    tasks = json.loads(done.path.read_text())
    assert tasks[0]["data"]["image"] == "/data/local-files/?d=target/%3Cb%3Epen/1-0.png"
    for task in tasks:
        task["annotations"] = [{"result": task["predictions"][0]["result"], "was_cancelled": False}]
    tasks[0]["annotations"][0]["was_cancelled"] = True
    del tasks[1]["data"]["path"], tasks[1]["data"]["content_hash"]
    done.path.write_text(json.dumps(tasks))
    assert read_back(done.path) == ["", *rejecting[1][1:]]
    tasks[1]["annotations"].append({"result": [{"type": "choices", "value": {"choices": ["lamp"]}}]})
    done.path.write_text(json.dumps(tasks))
    with pytest.raises(InputError, match="takes one label"):
        read_back(done.path)


def test_cvats_tags_come_back_as_a_file_a_folder_or_a_zip(rejecting, read_back, tmp_path):
    file = heads.hand_over(rejecting[0], tmp_path / "cvat", format="cvat").path
    first = ElementTree.parse(file).find("image")
    assert first.attrib == {"id": "0", "name": "<b>pen/1-0.png", "width": "48", "height": "40"}
    with zipfile.ZipFile(tmp_path / "task.zip", "w") as archive:
        archive.write(file, "annotations.xml")
    assert read_back(file) == read_back(file.parent) == read_back(tmp_path / "task.zip") == rejecting[1]


def test_fiftyones_forms_come_back(painted, rejecting, read_back, tmp_path):
    file = heads.hand_over(rejecting[0], tmp_path / "fiftyone", format="fiftyone").path
    assert read_back(file.parent) == rejecting[1]
    file.write_text(json.dumps({"classes": ["mug", "lamp"], "labels": {"mug/1-9": 1, "mug/1-8": None}}))
    assert set(read_back(file)) == {"", "lamp"} and read_back(file)[-2] == "lamp"
    sample = {"filepath": f"{painted}/target/mug/1-9.png", "ground_truth": {"_cls": "Classification", "label": "key"}}
    file.write_text(json.dumps({"samples": [sample]}))
    assert read_back(file)[-2] == "key"
    file.write_text('{"images": [], "annotations": []}')
    with pytest.raises(InputError, match="JSON of an unknown form"):
        read_back(file)
