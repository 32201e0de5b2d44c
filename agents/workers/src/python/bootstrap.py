"""Loads the package that the host has embedded, so that nothing needs installing, and runs it."""

import importlib
import json
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

sources: dict[str, str] = dict(json.loads(os.environ.pop("AGTP_HOST_PACKAGE")))


class Embedded(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=name == "agtp_host") if name in sources else None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


sys.meta_path.insert(0, Embedded())
importlib.import_module("agtp_host._worker").main()
