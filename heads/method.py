"""The contract that every method keeps."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor

from featcache import Value, check_names, validate_settings

from .classifier import Classifier
from .panels import Panel
from .task import Task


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

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __post_init__(self) -> None:
        validate_settings(self)

    @abstractmethod
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        """Adapt to `task`, on its device. The same seed gives the same classifier; the task is left as it is."""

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

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """A copy with some settings changed. Values may be text, as typed."""
        check_names(settings, self.settings, f"a setting of {self.name}")
        return dataclasses.replace(self, **settings)
