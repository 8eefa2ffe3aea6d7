"""Each folder imports only from the rows below it, and no modules import one another in a circle."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import featcache

ROOT = Path(__file__).parent.parent
ROWS = {
    "featcache": ["finetuning", "extraction exchange", "caches", "backbones", "images"],
    "heads": [
        *("reviewing", "reporting", "benchmarking sweeps", "inference", "runs"),
        *("evaluation", "problems", "methods", "fitting", "numerics"),
    ],
}


def modules(package):
    names = {file: file.relative_to(ROOT).with_suffix("").parts for file in (ROOT / package).rglob("*.py")}
    return {".".join(parts).removesuffix(".__init__"): file for file, parts in names.items()}


def imports(file, known):
    """The modules that a file imports, anywhere in it."""
    folder = ".".join(file.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), folder)
            yield from (
                f"{module}.{alias.name}" if f"{module}.{alias.name}" in known else module for alias in node.names
            )


def folder_of(module):
    package, _, rest = module.partition(".")
    first = rest.partition(".")[0]
    return first if first and (ROOT / package / first).is_dir() else None


@pytest.mark.parametrize("package", ROWS)
def test_folders_import_only_from_lower_rows(package):
    row = {folder: number for number, names in enumerate(ROWS[package]) for folder in names.split()}
    row[None], known = len(row), modules(package)
    upward = [
        f"{module} imports {other}"
        for module, file in known.items()
        for other in imports(file, known)
        if other in known and folder_of(other) != folder_of(module) and row[folder_of(other)] <= row[folder_of(module)]
    ]
    assert not upward


@pytest.mark.parametrize("package", ROWS)
def test_there_are_no_import_circles(package):
    known = modules(package)
    graph = {module: set(imports(file, known)) & known.keys() for module, file in known.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == known.keys()


def test_heads_uses_only_featcaches_public_names_and_featcache_none_of_heads():
    for file in modules("heads").values():
        assert not [name for name in imports(file, ()) if name.startswith("featcache.")], file
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module == "featcache":
                assert {alias.name for alias in node.names} <= set(featcache.__all__), file
    for file in modules("featcache").values():
        assert not [name for name in imports(file, ()) if name.split(".")[0] == "heads"], file


def test_every_folder_is_installed():
    listed = (ROOT / "setup.cfg").read_text(encoding="utf-8").split()
    folders = {file.parent.relative_to(ROOT) for package in ROWS for file in modules(package).values()}
    assert {".".join(folder.parts) for folder in folders} <= set(listed)
