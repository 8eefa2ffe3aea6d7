import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import InputError, read_labels, write_csv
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


_NAMES = st.lists(st.sampled_from("a=',;\"\t\r\n\udce9é# "), max_size=6).map(lambda marks: f"x{''.join(marks)}.jpg")


@given(st.dictionaries(_NAMES, st.sampled_from(["", "=é", "a;b"]), min_size=1), st.booleans())
def test_whatever_is_written_reads_back(tmp_path_factory, labels, byte_order_mark):
    file = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(file, ["path", "label"], labels.items(), byte_order_mark=byte_order_mark)
    assert read_labels(file) == labels
    assert file.read_bytes().startswith(b"\xef\xbb\xbf") == byte_order_mark


def test_an_open_quote_in_any_column_swallows_no_rows(tmp_path):
    (tmp_path / "t.csv").write_text('path,label,note\n1.jpg,a,"blurred\n2.jpg,b,\n')
    with pytest.raises(InputError, match="line 2: a quote is never closed"):
        read_labels(tmp_path / "t.csv")
