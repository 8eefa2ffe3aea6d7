import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import InputError, list_images, read_labels

BOTH = {"mug/a b.jpg": "mug", "pen/c, d.jpg": "pen"}


@pytest.fixture
def read(tree):
    """Write a list beside the two images, and return its labels by path."""
    folder = tree(*BOTH)

    def read(text, name="list.txt", classes=None, **options):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.replace("ROOT", str(folder)).encode())
        if classes:
            options["classes"] = folder / "classes.txt"
            options["classes"].write_text(classes)
        found = list_images(folder / name, **options)
        assert all(file.is_file() for file in found.files)
        return dict(zip(found.paths, found.labels, strict=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "mug/a b.jpg 0\npen/c, d.jpg 1\n",
        "pen/c, d.jpg 7\nmug/a b.jpg 3",
        "\ufeffmug\\a b.jpg\t1\r\n\r\npen\\c, d.jpg\t0\r\n",
        "# made today\n./mug/a b.jpg  mug \nmug/a b.jpg mug\n../root/pen/c, d.jpg pen\n",
        'path label\n"mug/a b.jpg" 0\n"pen/c, d.jpg" 1\n',
        "ROOT/mug/a b.jpg 0\nROOT/pen/c, d.jpg 1\n",
        "/data/office/images/mug/a b.jpg 0\n/data/office/images/pen/c, d.jpg 1\n",
        "D:\\data\\mug\\a b.jpg 0\nD:\\data\\pen\\c, d.jpg 1\n",
        "../../data/mug/a b.jpg 0\n../../data/pen/c, d.jpg 1\n",
    ],
)
def test_list_files(read, text):
    assert read(text) == BOTH


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nmug/a b.jpg,mug\n"pen/c, d.jpg",pen\n',
        "\ufeffLabel; PATH ;note\r\nmug;mug/a b.jpg;x\r\n;;\r\npen ;pen/c, d.jpg;y\r\n",
        'sep=;\nMy photos;\n\n"File Name";"Class"\n"mug/a b.jpg";"mug"\n"pen/c, d.jpg";"pen"',
        ',path,label\n0,mug/a b.jpg,1.0\n,path,label\n1,"pen/c, d.jpg",2.0\n',
        'mug/a b.jpg,mug\n"pen/c, d.jpg",pen\n',
    ],
)
def test_tables(read, text):
    assert read(text, "table.csv") == BOTH


def test_missing_labels(read):
    assert read("mug/a b.jpg\npen/c, d.jpg\n") == dict.fromkeys(BOTH, "")
    assert read("mug/a b.jpg 0\npen/c, d.jpg -1\n") == BOTH | {"pen/c, d.jpg": ""}
    assert read("path;label\nmug/a b.jpg;mug\npen/c, d.jpg;\n", "t.csv") == BOTH | {"pen/c, d.jpg": ""}


def test_numbers_stay_where_folders_do_not_correspond(read):
    assert read("mug/a b.jpg 4\npen/c, d.jpg 4\n") == dict.fromkeys(BOTH, "4")


@pytest.mark.parametrize(
    ("numbers", "classes"), [((0, 1), "cup\nbiro\n"), ((1, 2), "cup\nbiro"), ((5, 3), "id,name\n3,biro\n5,cup\n")]
)
def test_a_file_of_classes(read, numbers, classes):
    text = "mug/a b.jpg {}\npen/c, d.jpg {}".format(*numbers)
    assert list(read(text, classes=classes).values()) == ["cup", "biro"]


def test_folders_outrank_another_lists_numbering_of_the_same_classes(read):
    assert read("mug/a b.jpg 0\npen/c, d.jpg 1", classes="pen\nmug\n") == BOTH


def test_absolute_paths_in_a_list_that_lies_elsewhere(read):
    assert read("ROOT/mug/a b.jpg 0\nROOT/pen/c, d.jpg 1", "lists/list.txt") == BOTH


def test_root(read, tree):
    assert read("mug/a b.jpg 0\npen/c, d.jpg 1", "lists/list.txt", root=tree()) == BOTH


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("mug/a b.jpg 0\npen/gone.jpg 1", {}, r"pen/gone.jpg, which is not at .*root/pen/gone.jpg"),
        ("x/mug/a b.jpg 0\ny/pen/c, d.jpg 1", {}, "x/mug/a b.jpg, which is not at"),
        ("mug/a b.jpg 0\n./mug/a b.jpg 1", {}, "two labels, '0' and '1'"),
        ("\n\n", {}, "lists no images"),
        ("where,what\nmug/a b.jpg,mug", {"name": "t.csv"}, "no 'path' column"),
        ("path,label\n,mug", {"name": "t.csv"}, "row 2: the label 'mug' has no path"),
        ('path,label\nmug/a b.jpg,"mug\npen.jpg,pen\n', {"name": "t.csv"}, "quote"),
        ("mug/a b.jpg 1\npen/c, d.jpg 2", {"classes": "a\nb\nc"}, "from 0 or from 1"),
        ("mug/a b.jpg 0\npen/c, d.jpg 2", {"classes": "a\nb"}, "not number 2"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_other_encodings_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text("path,label\né.jpg,x", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_labels(tmp_path / "t.csv")


def test_another_domains_list_is_not_read_as_this_ones(tree, tmp_path):
    tree("images/mug/1.jpg", root="dslr")
    (tmp_path / "dslr.txt").write_text("/data/dslr/images/mug/1.jpg 0")
    with pytest.raises(InputError, match=r"lists images of .*dslr"):
        list_images(tmp_path / "dslr.txt", root=tree("images/mug/1.jpg", root="webcam"))


def test_corrections_to_numbered_classes_are_not_undone_by_their_folders(tmp_path):
    (tmp_path / "t.csv").write_text("path,label\n3/a.png,5\n5/b.png,3")
    assert read_labels(tmp_path / "t.csv") == {"3/a.png": "5", "5/b.png": "3"}
    (tmp_path / "t.csv").write_text("path,label\nmay/a.png,5\njune/b.png,3")
    assert read_labels(tmp_path / "t.csv", classes=["3", "5"]) == {"may/a.png": "5", "june/b.png": "3"}


@given(
    st.dictionaries(
        st.from_regex(r"[aé1][a1 ,.é#()']{0,6}\.jpg", fullmatch=True), st.sampled_from(["", "a b", "c"]), min_size=1
    ),
    st.sampled_from([" ", "\t", "   "]),
)
def test_any_names_survive_a_list(tmp_path_factory, labels, gap):
    file = tmp_path_factory.getbasetemp() / "any-names.txt"
    file.write_text("\n".join(path + gap + label for path, label in labels.items()), encoding="utf-8")
    assert read_labels(file) == labels


@pytest.mark.parametrize("name", ["cdan/office_dslr_list.txt", "cdan/office_webcam_list.txt"])
def test_published_lists_equal_their_folders(real_data, name):
    found = list_images(real_data / "lists" / name, root=real_data / "office31")
    folder = list_images(real_data / "office31" / name.split("_")[1])
    assert (found.files, found.labels) == (folder.files, folder.labels)
