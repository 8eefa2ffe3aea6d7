import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from featcache import InputError, export_features, import_features
from featcache.exchange.feature_files import read_features

X = np.array([[3, 0.5], [-1, 2], [3, 0.5]], np.float32)
Y = np.array([2, 1, 2])


def save(file, contents):
    if isinstance(contents, str):
        file.write_bytes(contents.encode())
    elif file.suffix == ".mat":
        scipy.io.savemat(file, contents)
    elif file.suffix == ".pt":
        import torch

        torch.save({name: torch.tensor(array) for name, array in contents.items()}, file)
    else:
        np.savez(file, **contents)
    return file


@pytest.mark.parametrize(
    ("suffix", "contents"),
    [
        (".npz", {"features": X, "labels": Y}),
        (".npz", {"X": np.asfortranarray(X, ">f8"), "y": Y.astype(float)}),
        (".npz", {"features": X, "labels": np.eye(3)[Y]}),
        (".mat", {"fts": X, "labels": Y[:, None]}),
        (".mat", {"feas": X.T, "label": Y[None]}),
        (".mat", {"resnet50_features": X[:, :, None, None], "labels": Y[None]}),
        (".mat", {"anything": X, "labels": np.array(["2", "1", "2"], object)}),
        (".pt", {"features": X, "labels": Y}),
        (".csv", "3,0.5,2\n-1,2,1\n3,.5,2"),
        (".csv", "3,0.5,2,\n-1,2,1,\n3,.5,2,\n"),
        (".txt", "3.0e+00 5.0e-01 2.000e+00\n-1 2 1.000e+00\n3 0.5 2.000e+00\n"),
        (".csv", "\ufeffMy features;;\r\nLabel;a;b\r\n2;3;0,5\r\n;;\r\n1;-1;2\r\n2;3;0,5\r\n"),
        (".csv", ",0,1,label\n0,3,0.5,2.0\n1,-1,2,1.0\n2,3,0.5,2.0\n"),
    ],
)
def test_forms_of_feature_file(tmp_path, suffix, contents):
    cache = import_features(save(tmp_path / f"f{suffix}", contents), tmp_path / "cache")
    np.testing.assert_array_equal(cache.features(), X)
    assert (cache.labels, cache.recipe) == (["2", "1", "2"], None)
    assert cache.hashes[0] == cache.hashes[2] != cache.hashes[1]


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "f.mat", "w", userblock_size=512) as file:
        file["fts"], file["labels"] = X.T, Y[None].astype(float)
    table = read_features(tmp_path / "f.mat")
    assert (table.features.tolist(), table.labels) == (X.tolist(), ["2", "1", "2"])


def test_unlabelled_rows(tmp_path):
    assert read_features(save(tmp_path / "f.npz", {"x": X, "y": [0, -1, np.nan]})).labels == ["0", "", ""]
    assert read_features(save(tmp_path / "f.csv", "1,2,a\n1,2,\n1,2,-1")).labels == ["a", "", ""]
    table = read_features(save(tmp_path / "f.csv", "3,0.5\n-1,2\n3,0.5"))
    assert (table.features.tolist(), table.labels) == (X.tolist(), [""] * 3)


@pytest.mark.parametrize(
    ("suffix", "contents", "message"),
    [
        (".mat", {"fts": X, "feas": X}, r"'fts' \(3, 2\), 'feas' \(3, 2\).*--key"),
        (".npz", {"a": X, "b": X}, "'a' .*'b' .*--key"),
        (".npz", {"features": X * [[1], [np.nan], [1]]}, "NaN .* row 1"),
        (".npz", {"features": np.full((2, 2), 1e300)}, "infinite"),
        (".npz", {"features": X[:0]}, r"shape \(0, 2\)"),
        (".npz", {"features": np.ones((3, 4, 7, 7))}, r"shape \(3, 4, 7, 7\)"),
        (".npz", {"features": X, "labels": np.arange(5)}, "3 rows of features and 5 labels"),
        (".npz", {"features": X, "labels": np.array([{}, 1, 2], object)}, "pickled"),
        (".mat", "not MATLAB", "cannot be read"),
        (".csv", "1,2,0\n1,2,3,0", "line 2: 4 values"),
        (".csv", "1,2,0\n1,x,0", "line 2: the feature 'x'"),
        (".csv", "", "no rows"),
    ],
)
def test_faults_are_named_and_nothing_is_written(tmp_path, suffix, contents, message):
    with pytest.raises(InputError, match=message):
        import_features(save(tmp_path / f"f{suffix}", contents), tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@given(arrays(np.float32, st.tuples(st.integers(1, 4), st.integers(1, 5)), elements=st.floats(-9, 9, width=32)))
def test_tables_keep_every_bit(tmp_path_factory, features):
    file = tmp_path_factory.getbasetemp() / "bits.csv"
    np.savetxt(file, np.column_stack([features, np.arange(len(features))]), delimiter=",")
    table = read_features(file)
    assert (table.features.tolist(), table.labels) == (features.tolist(), list(map(str, range(len(features)))))


def test_a_round_trip_keeps_row_order_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr("featcache.exchange.transfer.SHARD_BYTES", 16)
    given = {"features": X, "labels": np.array(["mug", "", "é"]), "paths": np.array(["z.jpg", "a.jpg", "m.jpg"])}
    export_features(import_features(save(tmp_path / "f.npz", given), tmp_path / "cache"), tmp_path / "back.npz")
    back = np.load(tmp_path / "back.npz")
    assert {name: back[name].tolist() for name in back} == {name: array.tolist() for name, array in given.items()}


def test_nothing_is_replaced_unasked(tmp_path):
    file, out, exported = save(tmp_path / "f.npz", {"features": X}), tmp_path / "cache", tmp_path / "e.npz"
    for _ in range(2):
        export_features(import_features(file, out), exported)
    save(file, {"features": X + 1})
    with pytest.raises(InputError, match="--overwrite"):
        import_features(file, out)
    np.testing.assert_array_equal(import_features(file, out, overwrite=True).features(), X + 1)
    with pytest.raises(InputError, match="--overwrite"):
        export_features(out, exported)
    with pytest.raises(InputError, match="left untouched"):
        export_features(out, file, overwrite=True)


def test_export_leaves_out_unreadable_images_and_says_so(stand_in, tree, tmp_path, caplog):
    root = tree("a/1.jpg", "a/2.jpg")
    (root / "a/1.jpg").write_text("bad")
    export_features(stand_in.extract(root, tmp_path / "cache"), tmp_path / "e.npz")
    assert np.load(tmp_path / "e.npz")["paths"].tolist() == ["a/2.jpg"]
    assert "being unreadable: a/1.jpg" in caplog.text


def test_ids_and_further_labels_are_no_features(tmp_path, caplog):
    text = "image_id,x,y,class_id,label,patientID,class_1\n7,3,0.5,0,mug,9,1\n8,-1,2,1,pen,9,2\n"
    table = read_features(save(tmp_path / "f.csv", text))
    assert (table.features.tolist(), table.labels) == ([[3, 0.5, 1], [-1, 2, 2]], ["mug", "pen"])
    assert "leaving out the columns image_id, class_id, patientID" in caplog.text


def test_labels_that_look_like_numbers_stay_text_among_words(tmp_path):
    names = ["mug", "Nan", "Inf", "1e5", "100000", "2.0"]
    assert read_features(save(tmp_path / "f.csv", "a,b,label\n" + "".join(f"1,2,{n}\n" for n in names))).labels == names


def test_columns_are_matched_by_header(tmp_path):
    texts = ("b,c,a,label\n2,3,1,x", "a,b,c\n1,2,3", "a,b,d\n1,2,3")
    first, second, other = (
        import_features(save(tmp_path / f"{n}.csv", text), tmp_path / str(n)) for n, text in enumerate(texts)
    )
    matched = second.with_columns(first.columns)
    assert matched.features().tolist() == matched.subset([0]).features().tolist() == [[2, 3, 1]]
    assert second.features().tolist() == matched.with_columns(second.columns).features().tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="other features: c, d"):
        other.with_columns(first.columns)


def test_an_image_a_column_without_labels(tmp_path, caplog):
    columns = np.arange(24.0).reshape(6, 4)
    file = save(tmp_path / "f.mat", {"Xt": columns, "Ys": [1, 2, 1, 2]})
    assert read_features(file, "Xt", "none").features.shape == (4, 6)
    save(file, {"fts": columns})
    assert read_features(file).features.shape == (6, 4) and "6 images of 4 features" in caplog.text
    np.testing.assert_array_equal(read_features(file, transpose=True).features, columns.T)
    file = save(tmp_path / "f.npz", {"features": columns, "class_names": list("abcd"), "order": np.arange(4)})
    assert read_features(file).features.shape == (6, 4)
