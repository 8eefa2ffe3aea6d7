"""The contract that every method keeps."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor

from featcache import InputError, Value, check_names, settings_of, validate_settings

from .classifier import Classifier
from .panels import Panel
from .task import Task

PRESETS = ("paper",)


@dataclass(frozen=True)
class Method(ABC):
    """A method is a frozen dataclass of its settings. The first line of its docstring describes it to users."""

    name: ClassVar[str] = ""
    open_set: ClassVar[bool | None] = False
    """Its own setting: False for closed-set methods, True for open-set ones, None if it decides from the data.

    The last two may return an unknown column, which is dropped for them when the user says `--closed-set`.
    """
    extraction: ClassVar[Mapping[str, Any]] = {}
    """The options of `featcache.extract` that it prefers, when it is given images and no cache to match."""
    uses_names: ClassVar[bool] = False
    """Whether it wants `Task.names`, which take a while to embed."""
    uses_rotations: ClassVar[bool] = False
    """Whether it needs `Task.source_rotations` and `Task.target_rotations`."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __post_init__(self) -> None:
        validate_settings(self)

    @abstractmethod
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        """Adapt to `task`, on its device. The same seed gives the same classifier; the task is left as it is."""

    def training_task(self, task: Task) -> Task:
        """The task as it is trained on, which may have other target rows. It may not depend on float settings."""
        return task

    def panels(self, classifier: Classifier, source: Tensor, target: Tensor) -> list[Panel]:
        """Its own sections of a run's report, from its classifier and an (n, dim) sample of each domain."""
        return []

    def derived_features(self, classifier: Classifier, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Features, by name, that it makes of the `source` sample, for the report's maps to show too."""
        return {}

    @property
    def input_layer(self) -> str:
        """The backbone's layer that it wants. It gets "pooled" from a cache that lacks that layer."""
        return "pooled"

    @property
    def settings(self) -> dict[str, Value]:
        return dataclasses.asdict(self)

    def preset_settings(self, preset: str | None) -> dict[str, Value]:
        """The values that a preset gives. A setting that was changed from its default keeps its value."""
        if preset is None:
            return {}
        check_names([preset], PRESETS, "a preset")
        stated = {name: declared for name, declared in settings_of(self).items() if declared.paper is not None}
        if not stated:
            raise InputError(
                f"{self.name} declares no values from a paper. Leave out the preset, or change settings with --set."
            )
        return {
            name: declared.read(declared.paper if getattr(self, name) == declared.default else getattr(self, name))
            for name, declared in stated.items()
        }

    def with_preset(self, preset: str | None) -> Self:
        """A copy with a preset's values: "paper" gives those that the method's paper states."""
        return self.with_settings(self.preset_settings(preset))

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """A copy with some settings changed. Values may be text, as typed."""
        check_names(settings, self.settings, f"a setting of {self.name}")
        return dataclasses.replace(self, **settings)
