"""The methods, one file each, and how a name finds one."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

from featcache import InputError, check_names

from ..method import Method

METHODS = {
    "auto": "auto:Auto",
    "spl": "spl:SPL",
    "oslpp": "oslpp:OSLPP",
    "dfr": "dfr:DFR",
    "fosdanet": "fosdanet:FosDANet",
    "osbp": "osbp:OSBP",
    "sta": "sta:STA",
    "osvm": "osvm:OSVM",
    "dann": "dann:DANN",
    "mmd": "mmd:MMD",
    "coral": "coral:CORAL",
    "source-only": "source_only:SourceOnly",
    "probe": "probe:Probe",
}


def find_method(method: str | Method | type[Method]) -> Method:
    """A method with its defaults, from its name, from "file.py:Class" or from its class."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        return method()
    if ".py:" in method or method.endswith(".py"):
        return _from_file(method)
    check_names([method.lower()], METHODS, "a method (your own is named as file.py:Class)")
    module, name = METHODS[method.lower()].split(":")
    return getattr(importlib.import_module(f".{module}", __name__), name)()


def method_record(method: Method) -> dict[str, Any]:
    """What identifies a method and its settings, as JSON."""
    code = f"{type(method).__module__}:{type(method).__qualname__}"
    return {"method": method.name, "method_code": code, "settings": method.settings}


def built_in_method(record: dict[str, Any]) -> Method | None:
    """The method that a `method_record` names, unless it is a user's own, whose file is not run unasked."""
    if record["method"] not in METHODS or not record["method_code"].startswith(f"{__name__}."):
        return None
    method = find_method(record["method"])
    return method.with_settings({name: value for name, value in record["settings"].items() if name in method.settings})


def _from_file(reference: str) -> Method:
    import cloudpickle

    stem, _, name = reference.rpartition(".py")
    path, name = Path(stem + ".py"), name.removeprefix(":")
    # Named by content, which the run records: an edited method is another method.
    module_name = f"{path.stem}_{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}".replace(".", "_")
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[module_name]
            raise InputError(f"{path} cannot be imported: {error!r}. Run it with python to see where.") from error
        cloudpickle.register_pickle_by_value(module)  # workers cannot import it by name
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
