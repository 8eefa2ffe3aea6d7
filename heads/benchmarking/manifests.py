"""Benchmarks as data: their domains, classes, protocols and published results."""

import itertools
import tomllib
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from featcache import InputError, class_key


@dataclass(frozen=True)
class BenchDomain:
    """`short` heads table columns, and `spellings` are other names that its folder may have."""

    name: str
    short: str = ""
    spellings: list[str] = field(default_factory=list)
    images: int | None = None
    classes: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return set(map(class_key, [self.name, *self.spellings]))


@dataclass(frozen=True)
class Published:
    """A row of a paper's table: by metric, the `mean` and any values `per_task`, in the manifest's order."""

    method: str
    source: str
    backbone: str
    training: str
    mean: dict[str, float]
    per_task: dict[str, list[float]] = field(default_factory=dict)
    known: int | list[str] | None = None
    shots: str | None = None
    note: str = ""


@dataclass(frozen=True)
class Manifest:
    """A benchmark. docs/benchmarks.md describes the fields, which are those of its TOML file."""

    name: str
    title: str
    domains: dict[str, BenchDomain]
    tasks: list[tuple[str, str]]
    published: list[Published]
    credit: str = ""
    note: str = ""
    backbone: str = "resnet50"
    metric: str = "accuracy"
    classes: list[str] = field(default_factory=list)
    class_count: int | None = None
    images: int | None = None
    subset: bool = False
    images_per_class: int | None = None
    known: int | list[str] | None = None
    rename: dict[str, str] = field(default_factory=dict)
    shots: list[str] = field(default_factory=list)

    def task(self, typed: str) -> tuple[str, str]:
        """The source and target that `amazon:dslr` or `A:D` names."""
        names = {key: name for name, domain in self.domains.items() for key in (class_key(domain.short), *domain.keys)}
        source, _, target = (names.get(class_key(part)) for part in typed.partition(":"))
        if source is None or target is None or source == target:
            raise InputError(
                f"'{typed}' is not a task of {self.title}. Give SOURCE:TARGET, two of {', '.join(self.domains)}."
            )
        return source, target

    def heading(self, task: tuple[str, str]) -> str:
        return "→".join(self.domains[name].short or name for name in task)


def manifest_names() -> list[str]:
    files = resources.files("featcache_manifests").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def load_manifest(benchmark: str | Path) -> Manifest:
    """A built-in benchmark by its name, or a user's own by the path of its TOML file."""
    built_in = {class_key(name): name for name in manifest_names()}
    if name := built_in.get(class_key(str(benchmark))):
        data = resources.files("featcache_manifests").joinpath(f"{name}.toml").read_bytes()
    elif Path(benchmark).is_file():
        name, data = Path(benchmark).stem, Path(benchmark).read_bytes()
    else:
        raise InputError(
            f"'{benchmark}' is not a benchmark. Give one of {', '.join(built_in.values())}, or a TOML file."
        )
    try:
        return _manifest(name, tomllib.loads(data.decode("utf-8-sig")))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{benchmark} is not a valid manifest: {error}. See docs/benchmarks.md.") from error


def _manifest(name: str, fields: dict[str, Any]) -> Manifest:
    domains = {key: BenchDomain(key, **domain) for key, domain in fields.pop("domains", {}).items()}
    if len(domains) < 2:
        raise ValueError("it needs two or more [domains.NAME] tables")
    typed, published = fields.pop("tasks", None), [Published(**row) for row in fields.pop("published", [])]
    manifest = Manifest(name, fields.pop("title", name), domains, [], published, **fields)
    manifest.tasks.extend(map(manifest.task, typed) if typed else itertools.permutations(domains, 2))
    if manifest.metric not in ("accuracy", "mean_class_accuracy"):
        raise ValueError("its metric must be accuracy or mean_class_accuracy")
    if not isinstance(manifest.known, int | list | None):
        raise ValueError("known must be a number or a list of names")
    if not all(isinstance(names, dict) for names in (manifest.rename, *(domain.rename for domain in domains.values()))):
        raise ValueError('rename must be a table, such as { cup = "mug" }')
    for row in published:
        if any(len(values) != len(manifest.tasks) for values in row.per_task.values()):
            raise ValueError(f"{row.method} needs a value for each of the {len(manifest.tasks)} tasks")
    return manifest
