"""Class names: when two are one class, which stand for no class, and their order."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from ..errors import InputError, counted, some

log = logging.getLogger(__name__)

NO_CLASS = "(none)"
"""The label of an image that belongs to none of the classes."""
MAX_CLASSES = 10_000
"""The most classes that a source may have."""
UNLABELLED = {"unlabelled", "unlabeled", "nolabel", "-1"}
"""The keys of the folders and labels that hold images without a label."""

# As R, pandas, SQL and spreadsheets write an empty cell. `Nan`, `Na` and `None` are real classes somewhere.
_MISSING = {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "nan", "NaN", "NULL", "null"}
_END_HYPHEN = re.compile(r"^[\-\u2010-\u2015](?=.)|(?<=.)[\-\u2010-\u2015]$")
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,]0{1,2}|\.0*)?")
_SEPARATORS = re.compile(r"[\s_\-\u2010-\u2015\u200b\ufeff]+")
_BETWEEN_DIGITS = re.compile(r"(?<=\d) (?=\d)")
_DIGITS = re.compile(r"([0-9]{1,30})")


def class_number(name: str) -> int | None:
    """The whole number that a name spells (`7`, `007`, `7.0`), if it does."""
    match = _WHOLE_NUMBER.fullmatch(name.strip())
    return int(match[1]) if match else None


def class_key(name: str) -> str:
    """What two spellings of one class share.

    Case, spaces, underscores, hyphens and the encoding of accents do not count, except that a
    separator between digits does, and a hyphen at either end: `1-2` is not `12`, and `A-` is not `A`.
    """
    number = class_number(name)
    if number is not None:
        return str(number)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    signed = _END_HYPHEN.sub("\u2212", folded.strip())
    words = _BETWEEN_DIGITS.sub("-", _SEPARATORS.sub(" ", signed))
    return words.replace(" ", "") or name


def class_order(names: Iterable[str]) -> list[str]:
    """The distinct names in alphabetical order, whatever their spelling; numbers count as numbers."""

    def position(name: str) -> tuple[list[int | str], str]:
        pieces = _DIGITS.split(class_key(name))
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name

    return sorted(set(names), key=position)


def distinct_classes(*domains: Iterable[str]) -> list[str]:
    """The classes that the domains name, in alphabetical order, each as the first domain to hold it spells it."""
    spelling: dict[str, str] = {}
    for labels in domains:
        for name in class_order(set(labels) - {"", NO_CLASS}):
            spelling.setdefault(class_key(name), name)
    return class_order(spelling.values())


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """(n,) each label's place in `classes`, or -1 for none. Other classes are numbered on from the last."""
    place = {class_key(name): number for number, name in enumerate(classes)}
    number = {name: place.setdefault(class_key(name), len(place)) for name in class_order(set(labels) - {""})}
    return np.array([number.get(name, -1) for name in labels], dtype=np.int64)


def new_names(names: Sequence[str], renames: Mapping[str, str]) -> list[str]:
    """`names`, with each of `renames` in place of its class. Spellings that become one class become one."""
    by_key = {class_key(old): new for old, new in renames.items()}
    renamed = {name: by_key.get(class_key(name), name) for name in set(names)}
    spelling = {class_key(name): name for name in reversed(class_order(renamed.values()))}
    final = {name: spelling[class_key(new)] for name, new in renamed.items()}
    return [final[name] for name in names]


def without_placeholders(labels: list[str], origin: object, classes: Collection[str] = ()) -> list[str]:
    """A table's labels, with "" for `?`, `-1` and the words for an empty cell, unless those are among `classes`."""
    meaning, words = {}, []
    for label in set(labels).difference(classes):
        key = class_key(label)
        if key == NO_CLASS:
            meaning[label] = NO_CLASS
        elif key in ("-1", "?"):
            meaning[label] = ""
        elif key in UNLABELLED or label in _MISSING:
            meaning[label] = ""
            words.append(label)
    if words:
        log.warning(
            f"{origin}: taking {counted(sum(map(labels.count, words)), 'image')} marked {some(sorted(words))} "
            f"as unlabelled. If that is a class, give it a longer name, such as 'class {min(words)}'."
        )
    return [meaning.get(label, label) for label in labels]


def one_spelling(labels: list[str], origin: object, *, merge: bool = False) -> list[str]:
    """Give all the spellings of a class its commonest one.

    Spellings that look different, such as `A` and `a`, may be two classes. They are refused, unless the caller
    knows that they may `merge`.
    """
    counts = Counter(labels)
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[class_key(label)].append(label)
    unlike = [names for names in spellings.values() if len(set(map(_appearance, names))) > 1]
    listed = some(" and ".join(f"'{name}'" for name in names) for names in unlike)
    if unlike and not merge:
        raise InputError(
            f"{origin} has labels that differ only in case, spaces, underscores or hyphens, which do not count in a "
            f"class's name: {listed}. If they are one class, spell them alike. If not, rename one in every domain, "
            f"such as to '{unlike[0][-1]} (2)'."
        )
    if unlike:
        log.info(f"{origin}: taking as one class {listed}.")
    usual = {label: names[0] for names in spellings.values() for label in names}
    return [usual[label] for label in labels]


def _appearance(name: str) -> int | str:
    number = class_number(name)
    return " ".join(unicodedata.normalize("NFKC", name).split()) if number is None else number


def refuse_ids(labels: list[str], origin: object, option: str) -> None:
    """Refuse, before any work, a column of ids that was taken for labels. `option` chooses another column."""
    count = len(set(labels))
    if count > max(MAX_CLASSES, len(labels) / 2):
        raise InputError(
            f"{origin} gives {len(labels):,} images {count:,} different labels ({some(labels[:3])}, ...), and the "
            f"limit is {MAX_CLASSES:,} classes. If those are ids, give {option} the labels' header, or none."
        )
