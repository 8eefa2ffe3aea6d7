"""Rounds that trials have in common, which are trained once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

from ..gradient import GradientMethod
from ..method import Method


class _Seeded(Protocol):
    @property
    def method(self) -> Method: ...

    @property
    def seed(self) -> int: ...


T = TypeVar("T", bound=_Seeded)


def late_settings(method: Method) -> Mapping[str, int]:
    """What the method's very class declares: a subclass may use an inherited setting sooner."""
    declared = isinstance(method, GradientMethod) and "late_settings" in vars(type(method))
    return method.late_settings() if declared else {}  # type: ignore[attr-defined]


def families(trials: Iterable[T], number: int) -> list[list[T]]:
    """Trials of one shape, in groups that train alike to the end of round `number`.

    Within a group, those that part latest stand next to one another.
    """
    found = defaultdict(list)
    for trial in trials:
        late = late_settings(trial.method)
        acting = tuple(item for item in trial.method.settings.items() if late.get(item[0], 0) <= number)
        found[trial.seed, acting].append(trial)
    return [sorted(family, key=_late_values) for family in found.values()]


def _late_values(trial: _Seeded) -> list[object]:
    late = late_settings(trial.method)
    return [getattr(trial.method, name) for name in sorted(late, key=late.__getitem__)]
