"""Finds the functions of handlers/, and the version of the state that they share."""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from ._context import Frame
from ._kind import Declared, declared
from ._output import format_traceback
from ._running import Handler, Version, to_json, version_of

#: By path, the files of handlers/ as the host loaded them. An edit waits for a reload.
_sources: dict[str, bytes] = {}


class BrokenModule(Exception):
    """The modules of handlers/ cannot be served as they are."""

    #: Where the fault is, if that is known.
    place: Frame = {}


class Snapshot(MetaPathFinder):
    """Imports handlers/ from what the host loaded."""

    def __init__(self) -> None:
        self._root = Path.cwd()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = _file_of(name)
        if file is None and name == "handlers":
            # Python would have to list the deployment folder to find it, which a worker may not.
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(self._root / name)]
            return package
        if file is None:
            return None
        source, place = _sources[file], str(self._root / file)

        class FromSnapshot(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return compile(source, place, "exec", dont_inherit=True)

        return spec_from_file_location(name, place, loader=FromSnapshot(name, place))


def _file_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in _sources), None)


class Siblings(MetaPathFinder, Loader):
    """Makes `import util` give the same module as `from . import util`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_there = any(
            file.startswith((f"handlers/{name}.py", f"handlers/{name}/")) for file in _sources
        )
        return ModuleSpec(name, self) if is_there and path is None else None

    def exec_module(self, module: ModuleType) -> None:
        # Removed first, so that a circular import never gets this empty stand-in.
        del sys.modules[module.__name__]
        sys.modules[module.__name__] = importlib.import_module(f"handlers.{module.__name__}")


def prepare_imports(files: dict[str, str]) -> None:
    _sources.update((path, text.encode("latin-1")) for path, text in files.items())
    sys.meta_path.insert(0, Snapshot())
    sys.path[:1] = [os.getcwd()]
    sys.meta_path.append(Siblings())


def find(reference: str) -> tuple[Handler, list[ModuleType]]:
    """`module.function`, or a bare name that one module defines; and the modules that have it."""
    if " " in reference:
        own = _find_declared(reference)
        return own.handler(), [own.module]
    module, _, name = reference.removeprefix("handlers.").rpartition(".")
    if module:
        if not _file_of(f"handlers.{module}"):
            raise LookupError(f"there is no handlers/{module.replace('.', '/')}.py")
        names = [module]
    else:
        names = [Path(file).stem for file in sorted(_sources) if file.count("/") == 1]
        names = [name for name in names if not name.startswith("test_")]
    modules = [each for each in map(_load, names) if callable(getattr(each, name, None))]
    found = len({id(getattr(each, name)) for each in modules})
    if found != 1:
        where = f"handlers/{module}.py" if module else "handlers/"
        raise LookupError(f"{where} has {'several functions' if found else 'no function'} {name}")
    return getattr(modules[0], name), modules


def declarations(every_file: bool) -> Frame:
    """Imports every module, and returns the endpoints that they declare, and their faults."""
    endpoints: list[Frame] = []
    errors = list(_syntax_errors()) if every_file else []
    if errors:
        return {"endpoints": [], "errors": errors}
    try:
        _load_all()
    except BrokenModule as error:
        return {"endpoints": [], "errors": [{**error.place, "detail": str(error)}]}
    for each in declared:
        place = {"file": os.path.relpath(each.module.__file__ or "handlers"), "line": each.line}
        try:
            fields = json.loads(to_json(each.declaration()))
            endpoints.append({**place, "reference": each.reference, "fields": fields})
        except Exception as error:
            detail = str(error) if isinstance(error, TypeError) else describe(error)
            errors.append({**place, "detail": detail})
    return {"endpoints": endpoints, "errors": errors}


def _syntax_errors() -> Iterable[Frame]:
    for file, source in _sources.items():
        try:
            compile(source, file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            yield {"file": file, "line": getattr(error, "lineno", None), "detail": describe(error)}


def _find_declared(reference: str) -> Declared:
    _load_all()
    for each in declared:
        if each.reference == reference:
            return each
    raise LookupError("no module of handlers/ declares it")


@cache
def _load_all() -> None:
    files = (file.removeprefix("handlers/").removesuffix("/__init__.py") for file in _sources)
    for name in sorted(file.removesuffix(".py") for file in files if "/" not in file):
        if not (name.startswith(("_", "test_")) or name.endswith("_test") or name == "conftest"):
            _load(name)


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
    text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()[:2000]
    return text + _remedy(error)


def _remedy(error: BaseException) -> str:
    """For what the sandbox may have caused."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, KeyError) and frames and frames[-1].f_globals is vars(os):
        return " (a worker has only the variables of [python] env, or its tenant's secrets)"
    if isinstance(error, PermissionError):
        return " (a worker is confined: use TMPDIR, or grant the path in [python] read or write)"
    return ""


def _load(module: str) -> ModuleType:
    try:
        # Through the package, so that a file named like a standard module is still found.
        return importlib.import_module(f"handlers.{module}")
    except BaseException as error:
        print(format_traceback(error), end="", file=sys.stderr)
        broken = BrokenModule(f"handlers/{module}.py raised {describe(error)}")
        places = [
            (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
        ]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        for file, line in places:
            if os.path.isabs(file) and os.path.relpath(file) in _sources:
                broken.place = {"file": os.path.relpath(file), "line": line}
        raise broken from error
