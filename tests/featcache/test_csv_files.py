import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import read_labels, write_csv
from featcache.csv_files import escape, unescape


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", ["a", "b"], [["=1+1", -0.5], ["@x", "-2"], [" +1", "-2+3"]])
    assert (tmp_path / "t.csv").read_text().splitlines() == ["a,b", "'=1+1,-0.5", "'@x,-2", "' +1,'-2+3"]


@given(st.text("'=+-@ \t1a", max_size=5))
def test_escaping_is_undone_exactly(text):
    assert unescape(escape(text)) == text
    assert not escape(text).startswith(("=", "+", "@", "\t"))


def test_written_labels_read_back(tmp_path):
    labels = {"=a.jpg": "=1+1", 'b,"c".jpg': "x;y", "é.jpg": ""}
    write_csv(tmp_path / "t.csv", ["path", "label"], labels.items())
    assert read_labels(tmp_path / "t.csv") == labels


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_csv(tmp_path / "t.csv", ["old"], [])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["new"], ([1 / n] for n in (1, 0)))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old\n"]
