import pytest
from PIL import Image

from featcache import InputError, list_images
from featcache.images import listing


def labelled(root, **options):
    found = list_images(root, **options)
    return dict(zip(found.paths, found.labels, strict=True))


@pytest.mark.parametrize(
    "expected",
    [
        {"mug/1.jpg": "mug", "pen/1.JPG": "pen"},
        {"images/mug/1.jpg": "mug", "images/pen/1.heic": "pen"},
        {"amazon/images/mug/1.jpg": "mug", "amazon/images/pen/1.jpg": "pen", "amazon/cover.png": ""},
        {"train/mug/1.jpg": "Mug", "test/Mug/1.jpg": "Mug", "test/Mug/2.jpg": "Mug"},
        {"mug/2020/1.jpg": "mug", "mug/2.jpg": "mug", "pen/images/1.jpg": "pen"},
        {"train/1.jpg": "train", "truck/1.jpg": "truck"},
        {"mug/1.jpg": "mug", "unknown/1.jpg": "unknown", "unlabelled/1.jpg": ""},
        {"labelled/mug/1.jpg": "mug", "labelled/pen/1.jpg": "pen", "unlabelled/1.jpg": ""},
        {"images/mug/1.jpg": "mug", "images/pen/1.jpg": "pen", "docs/figures/1.png": "", "unlabeled/a/1.jpg": ""},
        {"mug/1.jpg": "mug"},
        {"images/1.jpg": "", "images/2.jpg": ""},
        {"train/1.jpg": "", "test/1.jpg": ""},
        {"1.jpg": "", "2.webp": ""},
    ],
)
def test_the_level_of_the_classes(tree, expected):
    assert labelled(tree(*expected)) == expected


def test_clutter_is_neither_image_nor_class(tree):
    root = tree(
        *("images/mug/1.jpg", "images/pen/1.jpg", "images/mug/._1.jpg", "images/mug/Thumbs.db", ".DS_Store"),
        *("__MACOSX/images/mug/1.jpg", "images/.ipynb_checkpoints/1.jpg", "README.md", "notes/a.txt"),
    )
    (root / "images/empty").mkdir()
    assert labelled(root) == {"images/mug/1.jpg": "mug", "images/pen/1.jpg": "pen"}


def test_links_are_followed_once_and_never_upwards(tree):
    root, elsewhere = tree("mug/1.jpg"), tree("1.jpg", root="elsewhere")
    tree("1.jpg", root="neighbour")
    for name, target in {"a": "mug", "pen": elsewhere, "z": elsewhere, "mug/loop": "..", "up": "..", "x": "x"}.items():
        (root / name).symlink_to(target)
    assert labelled(root) == {"mug/1.jpg": "mug", "pen/1.jpg": "pen"}


def test_folders_that_would_merge_are_both_named(tree):
    root = tree("Back Pack/1.jpg", "back_pack/1.jpg")
    with pytest.raises(InputError, match="'Back Pack' and 'back_pack'"):
        list_images(root)
    assert set(labelled(root, labels="none").values()) == {""}


def test_a_folder_of_domains_is_pointed_out(tree, caplog):
    list_images(tree("a/mug/1.jpg", "a/pen/1.jpg", "b/mug/1.jpg", "b/pen/1.jpg"))
    assert "taking a, b as the classes" in caplog.text


def test_no_images(tree):
    with pytest.raises(InputError, match="holds no images"):
        list_images(tree("README"))
    with pytest.raises(InputError, match="does not exist"):
        list_images(tree() / "gone")


def test_one_image(tree):
    assert labelled(tree("mug/1.jpg") / "mug/1.jpg") == {"1.jpg": ""}


def test_paths_come_before_the_listing_ends_and_each_once(tree, monkeypatch):
    monkeypatch.setattr(listing, "LOOKAHEAD", 3)
    monkeypatch.setattr(listing, "HEAD_START", 5)
    names = [f"{number:02}.jpg" for number in range(30)]
    search = listing.ImageScan(tree(*names), root=None, labels="folders", classes=None)
    paths = iter(search)
    first = next(paths)
    assert search.listing is None
    assert sorted([first, *paths]) == search.listing.paths == names


@pytest.mark.parametrize(
    "expected",
    [
        {"mug/1.jpg": "mug", "pen/1.jpg": "pen", "no_label/1.jpg": "", "_unlabeled/1.jpg": ""},
        {"train/n01/images/1.JPEG": "n01", "train/n02/images/1.JPEG": "n02", "val/images/1.JPEG": ""},
        {"train/mug/1.jpg": "mug", "train/pen/1.jpg": "pen", "test/test/1.jpg": ""},
        {".22 LR/1.jpg": ".22 LR", "9mm/1.mpo": "9mm", "9mm/2.DCM": "9mm"},
        {"A/1.jpg": "A", "A-/1.jpg": "A-", "A+/1.jpg": "A+"},
    ],
)
def test_folders_that_are_and_are_not_classes(tree, expected):
    assert labelled(tree(*expected)) == expected


def test_files_without_a_suffix_are_judged_by_their_content_and_the_skipped_are_counted(tree, caplog):
    root = tree("mug/1.jpg", "raw/1.CR2", "raw/2.cr2", "mug/2.jxl", "LICENSE", ".drafts/1.jpg")
    Image.new("RGB", (4, 4)).save(root / "mug/photo", "PNG")
    (root / "mug/1.2.840.7").write_bytes(bytes(128) + b"DICM")
    with caplog.at_level("INFO", "featcache"):
        assert list(labelled(root)) == ["mug/1.2.840.7", "mug/1.jpg", "mug/photo"]
    for words in ("2 .cr2", "1 .jxl", "1 without a suffix", "no image in raw.", "hidden folders: .drafts"):
        assert words in caplog.text
    assert labelled(root / "mug/photo") == {"photo": ""}


@pytest.mark.parametrize(
    ("name", "kind"), [("a.zip", "archive"), ("a.tar.gz", "archive"), ("a.xlsx", "spreadsheet"), ("a.MP4", "video")]
)
def test_other_kinds_of_file_are_named(tree, name, kind):
    with pytest.raises(InputError, match=f"{name} is an? {kind}"):
        list_images(tree(name) / name)


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file_name,label\na/1.jpg,mug\na/2.jpg,pen\nb/1.jpg,pen\n"},
        {
            "a/metadata.jsonl": '{"file_name": "1.jpg", "label": "mug"}\n\n{"file_name": "2.jpg", "label": "pen"}\n',
            "b/_classes.csv": "filename, Unlabeled, mug, pen\n1.jpg, 0, 0, 1\n2.jpg, 1, 0, 0\n",
        },
    ],
)
def test_tables_inside_a_folder_outrank_its_folders(tree, tables):
    root = tree("a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg")
    for name, text in tables.items():
        (root / name).write_text(text)
    assert list_images(root).labels == ["mug", "pen", "pen", ""]
    assert list_images(root, label_column="none").labels == ["a", "a", "b", "b"]


@pytest.mark.parametrize("text", ["file_name,text\nmug/1.jpg,A mug on a desk\n", "camera,lens\nX,35\n"])
def test_metadata_without_labels_leaves_the_folders_in_force(tree, text):
    root = tree("mug/1.jpg", "pen/1.jpg")
    (root / "metadata.csv").write_text(text)
    assert list_images(root).labels == ["mug", "pen"]
