import pytest

from featcache import NO_CLASS, InputError, list_images


@pytest.fixture
def labels(tree):
    """The labels that a table gives the images 1.jpg, 2.jpg and 3.png."""
    folder = tree("1.jpg", "2.jpg", "3.png")

    def labels(text, name="t.csv", **options):
        (folder / name).write_text(text, encoding="utf-8")
        return list_images(folder / name, **options).labels

    return labels


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("filename,X,Y,Z\n1.jpg,0,1,0\n2.jpg,1,0,0\n3.png,0,0,0", {}),
        ("image_id,Y,X\n1,1.0,0.0\n2,0.0,1.0\n3,0.0,0.0", {}),
        ("id,label\n1,Y\n2,X\n3,", {}),
        ("id,image,choice,lead_time\n7,/data/upload/2/0a1b2c3d-1.jpg,Y,2.5\n8,2.jpg,X,1\n9,3.png,,1", {}),
        ("photo,label,kind\n1,a,Y\n2,b,X\n3,c,?", {"path_column": "photo", "label_column": "Kind"}),
        ("path,label\n1.jpg,Y\n2.jpg,X\n3.png,#N/A", {}),
    ],
)
def test_columns(labels, text, options):
    assert labels(text, **options) == ["Y", "X", ""]


def test_a_binary_target_beside_other_flags_is_not_one_hot(labels):
    assert labels("image_name,sex,target\n1,1,1\n2,1,0\n3,0,0") == ["1", "0", "0"]


def test_several_marked_columns_give_no_labels_and_say_why(labels, caplog):
    assert labels("filename,cat,dog\n1.jpg,1,1\n2.jpg,0,1") == ["", ""]
    assert "row 2: several of cat, dog are marked" in caplog.text


def test_words_for_an_empty_cell_are_no_classes_and_that_is_said(labels, caplog):
    assert labels("path,label\n1.jpg,NA\n2.jpg,Unlabelled\n3.png,Nan") == ["", "", "Nan"]
    assert "2 images marked NA, Unlabelled" in caplog.text
    assert labels("path,label\n1.jpg,(None)\n2.jpg,none") == [NO_CLASS, "none"]


def test_spellings_that_a_table_keeps_apart_are_never_merged_and_the_remedy_works(labels):
    with pytest.raises(InputError, match=r"'A' and 'a'.* such as to 'a \(2\)'"):
        labels("path,label\n1.jpg,A\n2.jpg,a\n3.png,A-")
    assert labels("path,label\n1.jpg,A\n2.jpg,a (2)\n3.png,A-") == ["A", "a (2)", "A-"]
    assert len(set(labels("path,label\n1.jpg,caf\u00e9\n2.jpg,cafe\u0301"))) == 1
    assert labels("path,label\n1.jpg,A\n2.jpg,a", labels="none") == ["", ""]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1.jpg 4 0\n2.jpg 4", "l.txt"),
        ("path,labels\n1.jpg,16 0", "t.csv"),
        ('image,choice\n1.jpg,"{""choices"": [""a"", ""b""]}"', "t.csv"),
        ('{"file_name": "1.jpg", "label": ["a", "b"]}', "t.jsonl"),
    ],
)
def test_an_image_takes_one_label(labels, text, name):
    with pytest.raises(InputError, match=r"1\.jpg several labels .* takes one label"):
        labels(text, name)
    assert not any(labels(text, name, labels="none"))


def test_a_named_column_must_exist_and_an_id_must_name_one_image(labels, tree):
    with pytest.raises(InputError, match="no column 'kind', only path, label"):
        labels("path,label\n1.jpg,a", label_column="kind")
    assert labels("id\n1\n2", label_column="kind") == ["", ""]
    tree("1.png")
    with pytest.raises(InputError, match=r"could be 1\.jpg, 1\.png"):
        labels("id,label\n1,a")


def test_ids_taken_as_labels_are_refused_before_any_file_is_sought(labels):
    with pytest.raises(InputError, match=r"20,000 different labels .* limit is 10,000"):
        labels("path,label\n" + "".join(f"{row}.jpg,p{row}\n" for row in range(20_000)))


def test_a_class_called_train_is_named_like_any_other(tree):
    root = tree("train/1.jpg", "truck/1.jpg", "test/1.jpg")
    (root / "l.txt").write_text("train/1.jpg 10\ntruck/1.jpg 11")
    assert list_images(root / "l.txt").labels == ["train", "truck"]
    (root / "l.txt").write_text("train/1.jpg 10\ntest/1.jpg 11")
    assert list_images(root / "l.txt").labels == ["11", "10"]
