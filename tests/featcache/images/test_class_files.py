import pytest

from featcache import InputError
from featcache.images.class_files import name_numbers

NAMES = ["no", "tench, Tinca", "type 2"]


@pytest.fixture
def named(tmp_path):
    def named(name, text, labels="012"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name_numbers(list(labels), tmp_path / name)

    return named


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "no\ntench, Tinca\ntype 2\n"),
        ("c.txt", "# exported today\nOur fish:\n\nno\ntench, Tinca\ntype 2\n"),
        ("c.csv", '\ufeffClass name\r\n"no"\r\n"tench, Tinca"\r\n"type 2"\r\n'),
        ("c.txt", "Our fish\nid name\n2 type 2\n0 no\n1 tench, Tinca"),
        ("c.csv", '"0","no"\n"1","tench, Tinca"\n"2","type 2"'),
        ("c.csv", 'name,count,id\n"tench, Tinca",7,1\nno,9,0\ntype 2,8,2'),
        ("c.csv", "name;colour\nno;red\ntench, Tinca;green\ntype 2;blue"),
        ("c.csv", 'no,"tench, Tinca",type 2'),
        ("c.json", '["no", "tench, Tinca", "type 2"]'),
        ("c.json", '{"type 2": 2, "no": 0, "tench, Tinca": 1}'),
        ("c.json", '{"model": "x", "id2label": {"0": "no", "1": "tench, Tinca", "2": "type 2"}}'),
        ("c.json", '{"0": ["n1", "no"], "1": ["n2", "tench, Tinca"], "2": ["n3", "type 2"]}'),
        ("data.yaml", "path: ../fish\nnc: 3\nnames: [no, 'tench, Tinca', type 2]"),
        ("data.yaml", "names:\n  0: no\n  2: type 2\n  1: tench, Tinca"),
    ],
)
def test_forms_of_a_file_of_classes(named, name, text):
    assert named(name, text) == NAMES


def test_a_title_never_shifts_the_names_and_the_remedy_works(named):
    for labels in ("01", "12"):
        with pytest.raises(InputError, match="number before its name"):
            named("c.txt", "Our things\nmug\npen", labels)
    assert named("c.txt", "0 bike\n1 mug\n2 pen", "01") == ["bike", "mug"]


@pytest.mark.parametrize(
    "text", ["crane\nmug\ncrane", "Cardigan\nmug\ncardigan", "0 crane\n1 mug\n2 crane", "id,name\n0,a\n1,b\n2,a"]
)
def test_two_numbers_never_become_one_class(named, text):
    with pytest.raises(InputError, match=r"one name.*: 0 '\w+' and 2 '"):
        named("c.txt", text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("c.json", "{", "not valid JSON"), ("c.yaml", "a: [", "not valid YAML"), ("c.yaml", "nc: x", "no class names")],
)
def test_faults_are_named(named, name, text, message):
    with pytest.raises(InputError, match=message):
        named(name, text)
