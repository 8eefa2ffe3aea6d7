import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import class_key, class_order


@pytest.mark.parametrize(
    "names", [("Back Pack", "back_pack", "backpack", "BACK-PACK"), ("caf\u00e9", "cafe\u0301"), ("7", "007", "7.0")]
)
def test_spellings_of_one_class(names):
    assert len(set(map(class_key, names))) == 1


@pytest.mark.parametrize("names", [("1-2", "12"), ("C++", "C#", "C"), ("-1", "1"), ("1.000", "1000"), ("_", "-", "")])
def test_different_classes(names):
    assert len(set(map(class_key, names))) == len(names)


def test_order_ignores_spelling_and_counts_numbers():
    assert class_order(["TV", "desk_lamp", "Table", "desktop", "Desk Chair"]) == [
        *("Desk Chair", "desk_lamp", "desktop", "Table", "TV")
    ]
    assert class_order(["10", "9", "type10", "type2", "9"]) == ["9", "10", "type2", "type10"]


@given(st.lists(st.text(max_size=6)))
def test_order_does_not_depend_on_the_order_given(names):
    assert class_order(names) == class_order(reversed(names))
