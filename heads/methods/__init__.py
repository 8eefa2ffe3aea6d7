"""The methods, one file each, and how a name finds one."""

import importlib
from typing import Any

from featcache import check_names

from ..method import Method
from .method_files import method_from_file

METHODS = {
    "auto": "auto:Auto",
    "spl": "spl:SPL",
    "oslpp": "oslpp:OSLPP",
    "dfr": "dfr:DFR",
    "fosdanet": "fosdanet:FosDANet",
    "osbp": "osbp:OSBP",
    "sta": "sta:STA",
    "rot": "rot:ROT",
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
        return method_from_file(method)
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
