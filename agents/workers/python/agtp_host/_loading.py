"""Finds the functions of handlers/, and the version of the state that they share."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from ._running import Handler, Version, version_of


class BrokenModule(Exception):
    """The modules of handlers/ cannot be served as they are."""


class Siblings(MetaPathFinder, Loader):
    """Makes `import util` give the same module as `from . import util`."""

    def __init__(self) -> None:
        self._folder = Path("handlers").absolute()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_there = (self._folder / f"{name}.py").is_file() or (self._folder / name).is_dir()
        return ModuleSpec(name, self) if is_there and path is None else None

    def exec_module(self, module: ModuleType) -> None:
        # Removed first, so that a circular import never gets this empty stand-in.
        del sys.modules[module.__name__]
        sys.modules[module.__name__] = importlib.import_module(f"handlers.{module.__name__}")


def prepare_imports() -> None:
    sys.path[:1] = [os.getcwd()]
    sys.meta_path.append(Siblings())


def find(reference: str) -> tuple[Handler, list[ModuleType]]:
    """`module.function`, or a bare name that one module defines; and the modules that have it."""
    module, _, name = reference.removeprefix("handlers.").rpartition(".")
    if module:
        path = Path("handlers", *module.split("."))
        if not (path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()):
            raise LookupError(f"there is no {path}.py")
        names = [module]
    else:
        names = [file.stem for file in sorted(Path("handlers").glob("[!.]*.py"))]
        names = [name for name in names if not name.startswith("test_")]
    modules = [each for each in map(_load, names) if callable(getattr(each, name, None))]
    found = len({id(getattr(each, name)) for each in modules})
    if found != 1:
        where = f"handlers/{module}.py" if module else "handlers/"
        raise LookupError(f"{where} has {'several functions' if found else 'no function'} {name}")
    return getattr(modules[0], name), modules


def shared_version(modules: Iterable[ModuleType]) -> Version | None:
    """These serve the same state, so what one declares holds for all."""
    declaring = sorted((each for each in modules if version_of(each)), key=lambda m: m.__name__)
    if len({(each.STATE_VERSION, getattr(each, "migrate", None)) for each in declaring}) > 1:
        names = " and ".join(each.__name__ for each in declaring)
        raise BrokenModule(
            f"{names} serve one agent and differ in STATE_VERSION or migrate; keep those in one"
        )
    return version_of(declaring[0]) if declaring else None


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode()[:2000]


def _load(module: str) -> ModuleType:
    try:
        # Through the package, so that a file named like a standard module is still found.
        return importlib.import_module(f"handlers.{module}")
    except BaseException as error:
        traceback.print_exc()
        raise BrokenModule(f"handlers/{module}.py raised {describe(error)}") from error
