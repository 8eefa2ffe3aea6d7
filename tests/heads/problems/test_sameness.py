import numpy as np
import pytest
from PIL import Image

import featcache
import heads
from heads.problems.sameness import check_varied


def test_blank_pictures_are_refused(painted, tmp_path):
    (tmp_path / "blank").mkdir()
    for side in range(20, 30):
        Image.new("RGB", (side, side)).save(tmp_path / f"blank/{side}.png")
    with pytest.raises(featcache.InputError, match=r"blank are the same.*--pixel-range"):
        heads.train(painted / "source.cache", tmp_path / "blank", tmp_path / "run", method="probe")


def test_frames_of_one_scene_get_a_warning_and_train(painted, paint, tmp_path, caplog):
    frames = paint(tmp_path / "frames", {"mug": 1})
    scene = np.array(Image.open(frames / "mug/0-0.png"))
    for number in range(10):
        scene[number] ^= 1
        Image.fromarray(scene).save(frames / f"mug/{number}.png")
    heads.train(painted / "source.cache", frames, tmp_path / "run", method="probe")
    assert "frames look alike" in caplog.text


def test_one_class_and_a_large_offset_are_no_fault(blobs, imported, caplog):
    check_varied(imported("one", blobs({"mug": 20})[0] + 1000))
    assert not caplog.text
