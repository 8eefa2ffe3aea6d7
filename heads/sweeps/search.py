"""Which settings a sweep tries: a grid, or waves from Optuna's sampler."""

import itertools
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache import InputError, Setting, Value, check_names

from ..fitting.sharing import late_settings
from ..method import Method
from ..settings import Between, settings_of

MAX_TRIALS = 10_000
_PAIRED_FROM = 32
"""A search of so many trials draws them in pairs, which differ only in late settings and so share rounds."""
Range = Between | Sequence[Value]


@dataclass(frozen=True)
class SearchSpace:
    """The settings that a sweep varies, around those of `base`. Without `trials`, it is a grid."""

    base: Method
    ranges: dict[str, Range]
    trials: int | None

    def __len__(self) -> int:
        return self.trials or math.prod(map(len, self._choices.values()))

    @property
    def _choices(self) -> dict[str, Sequence[Value]]:
        return {name: values for name, values in self.ranges.items() if not isinstance(values, Between)}

    @property
    def wave_size(self) -> int:
        """A quarter of a search at a time, so that the sampler learns three times. A grid is one wave."""
        return min(64, max(4, math.ceil(self.trials / 4))) if self.trials else len(self)

    def record(self) -> dict[str, Any]:
        ranges = {name: vars(values) if isinstance(values, Between) else values for name, values in self.ranges.items()}
        return {"ranges": ranges, "search_trials": self.trials}

    def wave(self, tried: Sequence[Method], seed: int) -> list[Method]:
        """The next trials, given those so far, best first. A search begins with `base` itself."""
        if not self.trials:
            combinations = itertools.product(*self._choices.values())
            return [self.base.with_settings(dict(zip(self.ranges, values, strict=True))) for values in combinations]
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        declared = settings_of(self.base)
        space = {name: _distribution(values, declared[name]) for name, values in self.ranges.items()}
        # The study is built afresh from the results, so that a resumed sweep asks what an undisturbed one would.
        sampler = optuna.samplers.TPESampler(n_startup_trials=2, seed=(seed + len(tried)) % 2**32)
        study = optuna.create_study(direction="minimize", sampler=sampler)
        for place, method in enumerate(tried):
            params = {name: method.settings[name] for name in space}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=place))
        wave = [] if tried or not self._covers(self.base) else [self.base]
        late = late_settings(self.base).keys() & space.keys()
        paired = self.trials >= _PAIRED_FROM and any(isinstance(self.ranges[name], Between) for name in late)
        while len(wave) < min(self.wave_size, self.trials - len(tried)):
            if paired and len(wave) % 2:
                study.enqueue_trial({name: wave[-1].settings[name] for name in space if name not in late})
            wave.append(self.base.with_settings(study.ask(space).params))
        return wave

    def _covers(self, method: Method) -> bool:
        settings: dict[str, Any] = method.settings
        return all(
            values.low <= settings[name] <= values.high if isinstance(values, Between) else settings[name] in values
            for name, values in self.ranges.items()
        )


def _distribution(values: Range, declared: Setting) -> Any:
    from optuna import distributions

    if not isinstance(values, Between):
        return distributions.CategoricalDistribution(list(values))
    if declared.kind is int:
        return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


def make_search_space(
    method: Method,
    settings: Mapping[str, Any],
    grid: Mapping[str, Any],
    trials: int | None,
    settings_file: str | Path | None = None,
    preset: str | None = None,
) -> SearchSpace:
    """Check every name and value. `settings` are fixed; `grid` gives lists or, for a search, `Between` ranges.

    A preset's values are fixed too, unless one of the others names them.
    """
    if both := settings.keys() & grid.keys():
        raise InputError(f"{', '.join(sorted(both))} is given to both --set and --grid. Leave one out.")
    in_file = read_settings_file(Path(settings_file)) if settings_file else {}
    asked = {**method.preset_settings(preset), **in_file, **settings}
    asked |= {name: values if isinstance(values, Between) else _listed(values) for name, values in grid.items()}
    declared = settings_of(method)
    check_names(asked, declared, f"a setting of {method.name}")
    varied = {name: values for name, values in asked.items() if isinstance(values, Between | list)}
    base = method.with_settings({name: values for name, values in asked.items() if name not in varied})
    ranges: dict[str, Range] = {}
    if trials is not None:
        ranges = {name: setting.search for name, setting in declared.items() if setting.search and name not in asked}
    ranges |= {name: _checked(values, declared[name], trials) for name, values in varied.items()}
    if not ranges and preset and trials:
        raise InputError(f"--preset {preset} fixes all that {method.name} searches. Give --grid NAME=A,B,C.")
    if not ranges:
        raise InputError(
            f"There is nothing to vary. Give --grid NAME=A,B,C, or --trials N to search the ranges that "
            f"`heads methods {method.name}` shows."
        )
    search = SearchSpace(base, ranges, trials)
    if not 1 <= (count := len(search) if trials is None else trials) <= MAX_TRIALS:
        raise InputError(f"That makes {count:,} trials, and a sweep has 1 to {MAX_TRIALS:,}.")
    return search


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [value for value in values.split(",") if value.strip()]
    return list(values) if hasattr(values, "__iter__") else [values]


def _checked(values: Between | list[Any], declared: Setting, trials: int | None) -> Range:
    if isinstance(values, list):
        if not values:
            raise InputError(f"{declared.name} has no values to try. Write {declared.name}=A,B,C.")
        return list(dict.fromkeys(map(declared.read, values)))
    if trials is None:
        raise InputError(f"{declared.name} is a range, which a grid cannot run. Add --trials N, or list its values.")
    low, high = declared.read(values.low), declared.read(values.high)
    if declared.kind not in (int, float) or not float(low) < float(high) or (values.log and float(low) <= 0):
        raise InputError(f"{declared.name}: a range needs numbers, low below high, and low above 0 if it is log.")
    return Between(float(low), float(high), bool(values.log))


def read_settings_file(path: Path) -> dict[str, Any]:
    """A TOML file of settings: a value is fixed, a list is tried, and `{low, high, log}` is searched."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Write lines such as lr = [1e-3, 3e-4].") from error
    for name, values in table.items():
        if isinstance(values, dict):
            if not {"low", "high"} <= values.keys() <= {"low", "high", "log"}:
                raise InputError(
                    f"{path}: {name} is a table, but not a range such as {{low = 1e-4, high = 1e-2, log = true}}. "
                    "Settings stand at the top of the file, under no heading."
                )
            table[name] = Between(**values)
    return table
