"""The rows that a benchmark command asks for: methods, their variants, a grid, and the choices of sweeps."""

import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache import InputError, check_names, class_key

from ..method import Method
from ..methods import built_in_method, find_method
from ..runs.run import open_run
from ..settings import settings_of

log = logging.getLogger(__name__)

THRESHOLD = "reject_below"
"""Given like a setting: the confidence below which a closed-set method rejects an image, in an open-set table."""
DEFAULT_THRESHOLD = 0.5
PRESET = "preset"
"""Given like a setting, in brackets."""

Named = str | Method | type[Method]


@dataclass(frozen=True)
class Variant:
    """A method with its settings. `marks` tell it from the table's other rows, and `note` goes under the table."""

    method: Method
    marks: tuple[str, ...] = ()
    reject_below: float | None = None
    note: str = ""

    @property
    def label(self) -> str:
        return self.method.name + (f"[{', '.join(self.marks)}]" if self.marks else "")

    def with_settings(self, settings: Mapping[str, Any], marked: bool) -> "Variant":
        settings, threshold = dict(settings), self.reject_below
        if THRESHOLD in settings and THRESHOLD not in self.method.settings and THRESHOLD in _names(self.method):
            threshold = _confidence(settings.pop(THRESHOLD))
        method = self.method.with_settings(settings)
        marks = (f"{name}={_shown(method.settings[name])}" for name in settings if marked)
        return Variant(method, (*self.marks, *marks), threshold, self.note)

    def in_table(self, open_set: bool) -> "Variant":
        """The variant as it runs: in an open-set table, a closed-set method rejects by its confidence."""
        if not open_set and self.reject_below is not None:
            raise InputError(f"{THRESHOLD} is for open-set tables. Add --open-set, or leave it out.")
        if not open_set or self.method.open_set is not False:
            return self
        threshold = DEFAULT_THRESHOLD if self.reject_below is None else self.reject_below
        return Variant(self.method, (*self.marks, f"{THRESHOLD}={threshold:g}"), threshold, self.note)


def variants_for(
    named: Sequence[Named],
    settings: Mapping[str, Any],
    grid: Mapping[str, Any] | None = None,
    sweeps: Sequence[str | Path] = (),
    preset: str | None = None,
) -> list[Variant]:
    """A row for each method, each combination of the `grid` that concerns it, and each sweep.

    `settings` and `grid` go to the methods that have them, and `dfr.lr` to one alone. Settings in brackets after a
    method's name outrank both, and all outrank a preset. A sweep's row has the sweep's settings.
    """
    parsed = list(map(_parse, named))
    methods = [method for method, _ in parsed]
    swept = [_of_sweep(sweep, methods) for sweep in sweeps]
    if not methods and not swept:
        raise InputError("There is no method. Give --method, once for each.")
    if both := settings.keys() & (grid or {}).keys():
        raise InputError(f"{', '.join(sorted(both))} is given to both --set and --grid. Leave one out.")
    shared, varied = _by_method(methods, settings), _by_method(methods, grid or {})
    variants = []
    for (method, in_brackets), shared_preset in zip(parsed, _presets(methods, preset), strict=True):
        chosen = shared_preset if PRESET in method.settings else in_brackets.pop(PRESET, shared_preset)
        base = Variant(method.with_preset(chosen), () if chosen is None else (f"{PRESET}={chosen}",))
        base = base.with_settings(shared[method.name], marked=False).with_settings(in_brackets, marked=True)
        axes = {name: _values(name, values) for name, values in varied[method.name].items() if name not in in_brackets}
        for values in itertools.product(*axes.values()):
            variants.append(base.with_settings(dict(zip(axes, values, strict=True)), marked=True))
    return variants + swept


def _presets(methods: list[Method], preset: str | None) -> list[str | None]:
    """For each method, the preset, or None if it has no values for it and others have."""
    stated = [any(declared.paper is not None for declared in settings_of(method).values()) for method in methods]
    if preset is None or not any(stated):
        return [preset] * len(methods)
    if others := [method.name for method, has_values in zip(methods, stated, strict=True) if not has_values]:
        log.warning(f"The defaults are kept for {', '.join(others)}: there are no values from a paper.")
    return [preset if has_values else None for has_values in stated]


def _parse(named: Named) -> tuple[Method, dict[str, str]]:
    """A method, and the settings of `dfr[registration=false, lr=1e-3]`."""
    if not isinstance(named, str) or not (match := re.fullmatch(r"(.+?)\s*\[([^\[]*)\]\s*", named)):
        return find_method(named), {}
    settings = {}
    for assignment in filter(str.strip, match[2].split(",")):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or (name := name.replace("-", "_")) in settings:
            raise InputError(f"{named}: give each setting once, as in dfr[registration=false, lr=1e-3].")
        settings[name] = value
    return find_method(match[1]), settings


def _names(method: Method) -> list[str]:
    return [*method.settings, *([THRESHOLD] if method.open_set is False else [])]


def _by_method(methods: list[Method], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    given: dict[str, dict[str, Any]] = {method.name: {} for method in methods}
    for typed, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        owner, _, name = typed.rpartition(".")
        owners = {method.name: method for method in methods if class_key(owner) in ("", class_key(method.name))}
        if not owners:
            check_names([owner or typed], given, "one of this command's methods")
        valid = dict.fromkeys(key for method in owners.values() for key in _names(method))
        check_names([name], valid, f"a setting of {' or '.join(owners)}")
        for method in owners.values():
            given[method.name] |= {name: value} if name in _names(method) else {}
    return given


def _values(name: str, values: Any) -> list[Any]:
    listed = [value.strip() for value in values.split(",") if value.strip()] if isinstance(values, str) else values
    if not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"--grid {name}: give a list of values, such as {name}=1,2,3.")
    return list(listed)


def _confidence(value: Any) -> float:
    try:
        if 0 <= float(value) <= 1:
            return float(value)
    except ValueError:
        pass
    raise InputError(f"{THRESHOLD}={value}: give a confidence from 0 to 1, such as {DEFAULT_THRESHOLD}.")


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:g}" if isinstance(value, float) else str(value)


def _of_sweep(sweep: str | Path, methods: list[Method]) -> Variant:
    """A user's method must be among `methods`, since nothing that a sweep stores is executed."""
    record, name = open_run(sweep).record, Path(sweep).expanduser().resolve().name
    given = (method.with_settings(record["settings"]) for method in methods if method.name == record["method"])
    if (method := built_in_method(record) or next(given, None)) is None:
        raise InputError(f"{sweep} is a sweep of {record['method']}. Name that too, with --method file.py:Class.")
    by_labels = ", by labels of that target" if record["select_labels"] else ""
    note = f"{method.name}[sweep {name}]: {', '.join(changed_settings(method)) or 'the default settings'}"
    target = Path(record["caches"]["target"]["path"]).name
    return Variant(method, (f"sweep {name}",), note=f"{note}; chosen on {target}{by_labels}.")


def changed_settings(method: Method) -> Iterator[str]:
    """Each setting that is not the default, as NAME=VALUE."""
    defaults = type(method)().settings
    return (f"{name}={_shown(value)}" for name, value in method.settings.items() if value != defaults[name])
