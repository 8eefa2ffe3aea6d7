import csv

import numpy as np

import featcache
import heads


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_in(path, labels):
    """Save the file as a European spreadsheet does, with `labels` in its first rows."""
    rows = table(path)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return {row["path"]: row["label"] for row in rows if row["label"]}


def test_labels_go_round_twice_in_one_file_and_leave_the_metrics(painted, tmp_path):
    out, caches = tmp_path / "run", (painted / "source.cache", painted / "target.cache")
    heads.train(*caches, out, method="probe")
    listed = table(out / "to_label.csv")
    assert len({row["path"] for row in listed}) == 30 and not any(row["label"] for row in listed)
    for labels, given in ((["Mug", "=teapot"], 2), (["mug"], 3)):
        filled = fill_in(out / "to_label.csv", labels)
        run = heads.train(*caches, out, method="probe", target_labels=out / "to_label.csv", overwrite=True)
        assert len(filled) == given == 30 - run.metrics["scored_images"]
        assert "=teapot" in run.classes and "Mug" not in run.classes
        listed = table(out / "to_label.csv")
        assert len(listed) == 30 and {row["path"] for row in listed[-given:] if row["label"]} == filled.keys()


def test_the_first_images_stand_for_each_doubtful_cluster_once(tmp_path):
    rng, axes = np.random.default_rng(0), 5 * np.eye(16)
    between = [(axes[0] + axes[1]) / 2 + axes[other] for other in (5, 6, 7)]
    centres = {"source": np.array([axes[0], axes[1]]).repeat(10, 0)}
    centres["target"] = np.array([axes[0]] * 3 + [axes[1]] * 3 + between).repeat(14, 0)
    for name, own in centres.items():
        features = own + rng.normal(0, 0.2, own.shape)
        features[-1] = features[-2]
        np.savez(tmp_path / f"{name}.npz", features=features, labels=own[:, 0] > 4)
        cache = featcache.import_features(tmp_path / f"{name}.npz", tmp_path / name)
    run = heads.train(tmp_path / "source", cache, tmp_path / "run", method="probe")
    rows = [cache.paths.index(row["path"]) for row in table(run.path / "to_label.csv")]
    assert sorted(row // 14 for row in rows[:3]) == [6, 7, 8]
    assert len(rows) == 100 and not {124, 125} <= set(rows)
