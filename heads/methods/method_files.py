"""Loading a user's method from its file, with the files beside it that it imports, so that any worker can run it."""

import ast
import copyreg
import hashlib
import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from featcache import InputError, check_names

from ..method import Method


def method_from_file(reference: str) -> Method:
    """The method that "file.py:Class" names. A file with one method needs no class."""
    stem, _, name = reference.rpartition(".py")
    path, name = Path(stem + ".py"), name.removeprefix(":")
    neighbours = _neighbours(path)
    # Named by content, which the run records: an edited method is another method.
    code = b"".join(file.read_bytes() for file in [path, *(file for files in neighbours.values() for file in files)])
    module_name = f"{path.stem}_{hashlib.sha256(code).hexdigest()[:12]}".replace(".", "_")
    if module_name not in sys.modules:
        _import(path, module_name, set(neighbours))
    defined = {
        key: value
        for key, value in vars(sys.modules[module_name]).items()
        if inspect.isclass(value)
        and issubclass(value, Method)
        and value.__module__ == module_name
        and not inspect.isabstract(value)
    }
    if not name and len(defined) == 1:
        (name,) = defined
    check_names([name], defined, f"a complete subclass of heads.Method in {path}")
    return defined[name]()


def _neighbours(path: Path) -> dict[str, list[Path]]:
    """The modules and packages beside a file that it imports, directly or not, each with its files."""
    found: dict[str, list[Path]] = {}
    waiting = [path]
    while waiting:
        for name in sorted(_imported_names(waiting.pop()) - {*found, "heads", "featcache", path.stem}):
            package, module = path.parent / name, path.parent / f"{name}.py"
            is_package = (package / "__init__.py").is_file()
            if is_package or module.is_file():
                found[name] = sorted(package.rglob("*.py")) if is_package else [module]
                waiting += found[name]
    return found


def _imported_names(file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except SyntaxError:  # Importing it will say so.
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names}


def _import(path: Path, module_name: str, neighbours: set[str]) -> None:
    """Workers can import none of these by name. What is not in `sys.modules`, cloudpickle sends whole."""
    import cloudpickle

    def take_neighbours() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in neighbours}

    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    folder, namesakes = str(path.parent.resolve()), take_neighbours()
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[module_name]
        raise InputError(f"{path} cannot be imported: {error!r}. Run it with python to see where.") from error
    finally:
        sys.path.remove(folder)
        take_neighbours()
        sys.modules.update(namesakes)
    cloudpickle.register_pickle_by_value(module)
    _pickle_torch_modules_by_name()


def _pickle_torch_modules_by_name() -> None:
    """With a function that uses `torch` and any attribute called `classes`, cloudpickle sends `torch.classes` too.

    That, `torch.ops` and `torch.backends` are modules of their own types, which it does not know how to send.
    """
    names = {id(module): name for name, module in list(sys.modules.items()) if name.startswith("torch.")}
    for kind in {type(sys.modules[name]) for name in names.values()} - {ModuleType}:
        if issubclass(kind, ModuleType):
            copyreg.pickle(kind, lambda module: (importlib.import_module, (names[id(module)],)))
