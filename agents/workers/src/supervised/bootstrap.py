"""Loads the package that the host sends, so that nothing needs installing, and runs it."""

import importlib
import json
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def read(length: int) -> bytes:
    data = b""
    while len(data) < length:
        data += os.read(0, length - len(data)) or sys.exit()
    return data


sent = json.loads(read(int.from_bytes(read(4), "big")))
paths = {f"agtp_host/{file}": text for file, text in sent["package"]}
sources = {path[:-3].removesuffix("/__init__").replace("/", "."): paths[path] for path in paths}


class Embedded(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = f"{name.replace('.', '/')}/__init__.py" in paths
        return ModuleSpec(name, self, is_package=is_package) if name in sources else None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


sys.meta_path.insert(0, Embedded())
importlib.import_module("agtp_host._worker").main(sent.pop("files"))
