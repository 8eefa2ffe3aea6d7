import json
import os

import numpy as np
import pytest
from PIL import Image

import heads
from featcache import InputError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(
    ("method", "extraction", "reject_rate", "tolerance"),
    [
        ("dfr", {}, 0.2, 1e-4),
        ("probe", {"crop": "center", "views": 4, "own_statistics": True}, None, 0.02),
    ],
)
def test_onnxruntime_agrees_with_predict(painted, tmp_path, method, extraction, reject_rate, tolerance):
    extraction |= {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 64, "precision": "fp32"}
    run = heads.train(painted / "source", painted / "target", tmp_path / "run", method=method, extraction=extraction)
    exported = heads.export(run, tmp_path / "model.onnx", reject_rate=reject_rate)
    session = onnxruntime.InferenceSession(exported.path)
    metadata = session.get_modelmeta().custom_metadata_map
    classes, size = json.loads(metadata["classes"]), int(metadata["input_size"])
    (new := tmp_path / "new").mkdir()
    for number, file in enumerate(sorted(painted.glob("target/*/1-*.png"))):
        Image.open(file).resize((size, size), Image.Resampling.BILINEAR).save(new / f"{number}.png")

    rows = list(heads.predictions(run, new, top_k=3, reject_rate=reject_rate))
    images = np.stack([Image.open(new / row["path"]) for row in rows])
    labels, confidence, _, probabilities = session.run(None, {"images": images})
    assert [[*classes, None][label] for label in labels] == [row["label"] for row in rows]
    assert (labels < 0).any() == bool(reject_rate)
    np.testing.assert_allclose(confidence, [row["confidence"] for row in rows], atol=tolerance)
    ranked = [[row[f"probability_{rank}"] for rank in (3, 2, 1)] for row in rows]
    np.testing.assert_allclose(np.sort(probabilities), ranked, atol=tolerance)
    np.testing.assert_allclose(session.run(["probabilities"], {"images": images[:1]})[0], probabilities[:1], atol=1e-5)
    assert b"site-packages" not in exported.path.read_bytes()

    assert heads.export(run, exported.path, reject_rate=reject_rate) == exported
    with pytest.raises(InputError, match="--overwrite"):
        heads.export(run, exported.path, reject_rate=0.5)


def test_another_file_is_left_alone(painted, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(InputError, match="left untouched"):
        heads.export(painted / "run", tmp_path / "model.onnx", overwrite=True)
